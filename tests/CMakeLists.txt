# The whole library, with a transport that delays and reorders in the place of tcp.
sw_library(sw_test_reorder support/reorder.c)
target_include_directories(sw_test_reorder PRIVATE .)
set_target_properties(sw_test_reorder PROPERTIES LIBRARY_OUTPUT_DIRECTORY
                      ${PROJECT_BINARY_DIR}/tests/lib)

add_subdirectory(gpusim)
foreach(dir unit/bootstrap unit/plan unit/reduce unit/stream unit/topology unit/window api fusion fuzz faults gpu moe nccl python rdma tools)
  add_subdirectory(${dir})
endforeach()
