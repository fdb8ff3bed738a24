# Only the simulator counts, so scripts/gpu-check has no use for these.
if(NOT TARGET gpusim)
  sw_test_missing(gpu_costs "it needs the GPU simulator" LABELS gpu)
  return()
endif()
add_library(sw_test_budget STATIC budget.c)
target_include_directories(sw_test_budget PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(sw_test_budget PUBLIC sw_test_gpu gpusim)

foreach(name host_paths all_reduce blocks rmsnorm pipeline plans moe)
  sw_test(gpu_costs_${name} SOURCES ${name}_test.c LINK sw_test_budget switchyard LABELS gpu
          ENV ${SW_GPUSIM_ENV})
endforeach()
sw_test(gpu_costs_driver_calls SOURCES driver_calls_test.c LINK sw_test_budget switchyard nccl
        LABELS gpu ENV ${SW_GPUSIM_ENV})
sw_test(gpu_costs_registered SOURCES registered_test.c LINK sw_test_budget switchyard nccl
        LABELS gpu ENV ${SW_GPUSIM_ENV})
sw_test(gpu_costs_bounds SOURCES bounds_test.c LINK sw_test_budget switchyard LABELS gpu slow
        ENV ${SW_GPUSIM_ENV} TIMEOUT 900)
