sw_test(faults_staged SOURCES staged_test.c network.c LINK sw_test_trials switchyard)
