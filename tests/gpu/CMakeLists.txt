add_library(sw_test_gpu STATIC support/gpu.c)
target_include_directories(sw_test_gpu PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(sw_test_gpu PUBLIC sw_test_ranks ${CMAKE_DL_LIBS})

# What scripts/gpu-check builds, and the tests that it runs.
add_custom_target(gpu_check)
add_dependencies(gpu_check nccl)
foreach(target sw-perf gemm_overlap_cublas test_gpusim_faults test_gpusim_hardware
               test_gpusim_memory test_gpusim_streams)
  if(TARGET ${target})
    add_dependencies(gpu_check ${target})
  endif()
endforeach()
file(WRITE ${PROJECT_BINARY_DIR}/tests/gpu-tests.txt "")

# sw_gpu_test(NAME SOURCES ... [KERNELS FILE.cu] [LINK ...] [LABELS ...] [ARGS ...] [ENV ...]
#             [RACES])
#
# Builds test_gpu_NAME on support/gpu.h, and registers a run on the simulator. Started by hand, the
# program uses a real GPU. KERNELS becomes sw_image_test_NAME. LINK replaces the library. RACES also
# registers races_NAME, which runs the marked jobs under the race detector.
function(sw_gpu_test name)
  cmake_parse_arguments(TEST "RACES" "KERNELS;TIMEOUT" "SOURCES;LINK;LABELS;ARGS;ENV" ${ARGN})
  if(NOT TEST_LINK)
    set(TEST_LINK switchyard)
  endif()
  sw_test(gpu_${name} SOURCES ${TEST_SOURCES} LINK sw_test_gpu ${TEST_LINK} ARGS ${TEST_ARGS}
          LABELS gpu ${TEST_LABELS} ENV ${SW_GPUSIM_ENV} ${TEST_ENV} TIMEOUT ${TEST_TIMEOUT})
  if(TEST_RACES AND TARGET gpusim)
    sw_test_run(races_${name} test_gpu_${name} ARGS ${TEST_ARGS} LABELS gpu races slow TIMEOUT 900
                ENV ${SW_GPUSIM_ENV}:${PROJECT_BINARY_DIR}/tests/lib/races ${TEST_ENV} TEST_SEEDS=1
                    TEST_RACES=marked)
    set_property(TEST races_${name} APPEND PROPERTY FAIL_REGULAR_EXPRESSION "data race")
  endif()
  if(TEST_KERNELS)
    sw_kernels(test_gpu_${name} test_${name} ${TEST_KERNELS} MAY_SPILL)
  endif()
  if(TARGET gpusim)
    add_dependencies(test_gpu_${name} gpusim)
  endif()
  # The stand-in NIC of the "direct" runs is for the simulator.
  if(NOT slow IN_LIST TEST_LABELS AND NOT direct IN_LIST TEST_ARGS)
    add_dependencies(gpu_check test_gpu_${name})
    file(APPEND ${PROJECT_BINARY_DIR}/tests/gpu-tests.txt "${name}|${TEST_ARGS}|${TEST_ENV}\n")
  endif()
endfunction()

add_library(sw_test_traffic STATIC traffic.c)
target_link_libraries(sw_test_traffic PUBLIC sw_test_gpu)
sw_kernels(sw_test_traffic test_window window_kernels.cu MAY_SPILL)
# These make no collective call on a stream, and its staging takes the simulator long to clear.
set(lean SW_GPU_STAGING=1M)
sw_gpu_test(window RACES SOURCES window_test.c LINK sw_test_traffic switchyard ENV ${lean} TEST_SEEDS=2)
sw_gpu_test(lifetime SOURCES lifetime_test.c LINK sw_test_traffic switchyard ENV ${lean})
sw_gpu_test(destroy SOURCES destroy_test.c LINK sw_test_traffic switchyard ENV ${lean})
sw_gpu_test(long_waits SOURCES long_waits_test.c LABELS slow)

# A build of the whole library whose host code reports to the race detector, where it can.
function(sw_test_library name)
  if(COMMAND sw_report_accesses)
    sw_library(${name} support/hosts.c ${ARGN} PART_SUFFIX _reporting)
    sw_report_accesses(${name})
    target_link_libraries(${name} PRIVATE gpusim_hooks)
  else()
    sw_library(${name} support/hosts.c ${ARGN})
  endif()
  target_include_directories(${name} PRIVATE ..)
  target_link_options(${name} PRIVATE LINKER:--wrap=sw_placement_find)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)
endfunction()

# It takes the place of the shipped one in the runs under the race detector.
sw_test_library(sw_test_races)
set_target_properties(sw_test_races PROPERTIES OUTPUT_NAME switchyard SOVERSION 0
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib/races)

# This has a NIC that reaches GPU memory in the place of verbs.
sw_test_library(sw_test_direct direct_nic.c)
sw_gpu_test(window_direct RACES SOURCES window_test.c LINK sw_test_traffic sw_test_direct ARGS direct
            ENV ${lean} TEST_SEEDS=2)
sw_gpu_test(leader RACES SOURCES leader_test.c)
sw_gpu_test(leader_direct RACES SOURCES leader_test.c LINK sw_test_direct ARGS direct)
add_subdirectory(streams)
sw_gpu_test(paths RACES SOURCES paths_test.c LINK sw_test_streams sw_test_traffic switchyard)
add_subdirectory(moe)
add_subdirectory(fusion)
add_subdirectory(costs)
sw_gpu_test(rack SOURCES rack_test.c LINK sw_test_gpu_norm sw_test_gpu_moe sw_test_traffic switchyard
            LABELS slow TIMEOUT 300)

find_program(SW_MPIRUN mpirun)
if(TARGET gpusim AND SW_MPIRUN)
  add_executable(device_halo ${PROJECT_SOURCE_DIR}/examples/device_halo.c)
  target_link_libraries(device_halo PRIVATE switchyard gpusim)
  set_target_properties(device_halo PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  sw_kernels(device_halo device_halo ${PROJECT_SOURCE_DIR}/examples/device_halo.cu)
  sw_test_run(gpu_example ${CMAKE_CURRENT_SOURCE_DIR}/example.sh LABELS gpu
              ENV ${SW_GPUSIM_ENV} ${lean}
              ARGS ${PROJECT_SOURCE_DIR}/scripts/launch $<TARGET_FILE:device_halo>
                   ${SW_KERNEL_FOLDER}/device_halo.fatbin)
else()
  sw_test_missing(gpu_example "it needs the GPU simulator and mpirun" LABELS gpu)
endif()

# Without a GPU, compiling these is all the test that they get.
if(NOT SW_CUDA_CODES AND NOT SW_CUDA_ARCHS STREQUAL "none")
  sw_test_missing(gpu_kernels_compile "there is no nvcc for SW_CUDA_ARCHS" LABELS gpu)
endif()
if(NOT TARGET gemm_overlap_cublas)
  sw_test_missing(gpu_cublas_example_compiles "there is no cuBLAS" LABELS gpu)
endif()

if(TARGET gpusim)
  sw_test_run(gpu_mutants ${SW_PYTHON3} LABELS gpu slow TIMEOUT 900
              ARGS ${PROJECT_SOURCE_DIR}/scripts/mutate --build ${PROJECT_BINARY_DIR} --sample 24)
  set_tests_properties(gpu_mutants PROPERTIES PROCESSORS 2)
  # The shipped library, whose ranks are processes and whose host code reports nothing.
  sw_test_run(gpu_unseen_users test_gpu_stream_messages LABELS gpu slow
              ENV ${SW_GPUSIM_ENV} GPUSIM_RACES=1)
endif()
