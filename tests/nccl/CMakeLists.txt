add_library(sw_test_nccl STATIC harness.c)
target_link_libraries(sw_test_nccl PUBLIC sw_test_ranks nccl ${CMAKE_DL_LIBS})

add_library(fake_cuda SHARED fake_cuda.c)
set_target_properties(fake_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

set(here ${CMAKE_CURRENT_SOURCE_DIR})
sw_test(nccl_abi SOURCES abi_test.c LINK sw_test_nccl ARGS ${here}/symbols.txt)
sw_test(nccl_arguments SOURCES arguments_test.c LINK sw_test_nccl)
sw_test(nccl_collectives SOURCES collectives_test.c ../support/reference.c LINK sw_test_nccl)
sw_test(nccl_comm SOURCES comm_test.c LINK sw_test_nccl LABELS threads)
sw_test(nccl_groups SOURCES groups_test.c LINK sw_test_nccl LABELS threads)
sw_test(nccl_nonblocking SOURCES nonblocking_test.c LINK sw_test_nccl LABELS threads)
sw_test(nccl_abort SOURCES abort_test.c LINK sw_test_nccl LABELS threads)
sw_test(nccl_recovery SOURCES recovery_test.c LINK sw_test_nccl LABELS threads)
sw_test(nccl_gpu SOURCES gpu_test.c LINK sw_test_nccl ARGS $<TARGET_FILE:fake_cuda>)
add_dependencies(test_nccl_gpu fake_cuda)

sw_test_run(example_recover recover)
sw_test_run(nccl_exports ${here}/exports.sh ARGS $<TARGET_FILE:nccl> $<TARGET_FILE:switchyard>)
# An outside program has no sanitizer runtime.
if(NOT SW_SANITIZE)
  sw_test_run(nccl_home ${here}/home.sh
              ARGS ${PROJECT_BINARY_DIR} ${CMAKE_COMMAND} ${CMAKE_C_COMPILER})
endif()

# Listed so that the linters know how to compile it; home.sh builds it as a user would.
add_library(nccl_client OBJECT EXCLUDE_FROM_ALL client.c)
target_link_libraries(nccl_client PRIVATE nccl)
