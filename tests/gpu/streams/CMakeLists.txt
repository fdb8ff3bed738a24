add_library(sw_test_streams STATIC rig.c)
target_link_libraries(sw_test_streams PUBLIC sw_test_gpu sw_test_trials)

foreach(name collectives messages order faults)
  sw_gpu_test(stream_${name} SOURCES ${name}_test.c LINK sw_test_streams switchyard)
endforeach()
sw_gpu_test(stream_sweep SOURCES sweep_test.c LINK sw_test_streams switchyard LABELS slow TIMEOUT 900)
