add_library(sw_test_streams STATIC rig.c)
target_link_libraries(sw_test_streams PUBLIC sw_test_gpu sw_test_trials)

foreach(name collectives messages order faults cpu tuned)
  sw_gpu_test(stream_${name} SOURCES ${name}_test.c LINK sw_test_streams switchyard)
endforeach()
sw_gpu_test(stream_sweep SOURCES sweep_test.c LINK sw_test_streams switchyard LABELS slow TIMEOUT 900)
sw_gpu_test(stream_cap SOURCES cap_test.c KERNELS cap_kernel.cu LINK sw_test_streams switchyard)
sw_gpu_test(stream_huge SOURCES huge_test.c LINK sw_test_streams switchyard LABELS slow TIMEOUT 900)
