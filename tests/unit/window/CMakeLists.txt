sw_test(slots SOURCES slots_test.c LINK sw_base)
sw_test(tuner SOURCES tuner_test.c LINK sw_window)
