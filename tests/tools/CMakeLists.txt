# These tests run the programs and scripts as a user would. Python is taken from the PATH when they
# run, so that scripts/test can supply one with matplotlib.
find_program(SW_PYTHON python3)

# sw_tool_test(NAME [LABEL]...)
function(sw_tool_test name)
  if(NOT SW_PYTHON)
    sw_test_missing(tools_${name} "python3 is missing")
    return()
  endif()
  sw_test_run(tools_${name} python3 ARGS -B ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py
              ENV TEST_BUILD_DIR=${PROJECT_BINARY_DIR} TEST_CMAKE=${CMAKE_COMMAND}
                  TEST_CC=${CMAKE_C_COMPILER} LABELS ${ARGN})
endfunction()

sw_tool_test(info)
sw_tool_test(layers)

add_executable(scripted_rank scripted_rank.c)
set_target_properties(scripted_rank PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
target_include_directories(scripted_rank PRIVATE ..)
target_link_libraries(scripted_rank PRIVATE switchyard)
sw_tool_test(job)
sw_tool_test(trace)
sw_tool_test(diagnosis slow)
sw_tool_test(scale slow)

if(TARGET sw_perf_mpi)
  add_executable(faulty_perf faults.c)
  set_target_properties(faulty_perf PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                        ${PROJECT_BINARY_DIR}/tests/bin)
  target_link_libraries(faulty_perf PRIVATE sw_perf_objects sw_perf_mpi)
  sw_tool_test(perf)
  sw_tool_test(moe)
  sw_tool_test(fusion slow)
else()
  sw_test_missing(tools_perf "sw-perf is not built with MPI")
endif()

if(TARGET sw-perf AND TARGET gpusim)
  add_executable(perf_without_mpi)
  set_target_properties(perf_without_mpi PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                        ${PROJECT_BINARY_DIR}/tests/bin)
  target_link_libraries(perf_without_mpi PRIVATE sw_perf_objects sw_perf_no_mpi)
  sw_tool_test(gpu_perf)
  if(NOT SW_SANITIZE)
    sw_tool_test(gpu_check slow)
  endif()
else()
  sw_test_missing(tools_gpu_check "sw-perf or the GPU simulator is not built")
endif()

# Sanitizers have nothing to find in the scripts, and a library built with them needs theirs.
if(NOT SW_SANITIZE)
  sw_tool_test(archs)
  sw_tool_test(docs)
  sw_tool_test(install)
  sw_tool_test(plot)
  add_executable(served_rank served_rank.c)
  set_target_properties(served_rank PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  target_link_libraries(served_rank PRIVATE switchyard)
  sw_tool_test(run)
  sw_tool_test(scripts)
  sw_tool_test(skips)
endif()
