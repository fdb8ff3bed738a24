# The simulated driver, its own tests, and the test of the PTX that it replaces.
if(NOT SW_NVCC OR NOT SW_PYTHON3)
  sw_test_missing(gpu_ptx "it needs nvcc and python3" LABELS gpu)
elseif(NOT SW_SANITIZE)
  sw_test_run(gpu_ptx ${SW_PYTHON3} LABELS gpu
              ARGS ${CMAKE_CURRENT_SOURCE_DIR}/ptx_test.py ${SW_NVCC} ${PROJECT_SOURCE_DIR}/include)
endif()

if(SW_NO_GPUSIM)
  sw_test_missing(gpusim "no GPU simulator, as ${SW_NO_GPUSIM}" LABELS gpu)
  return()
endif()

set(sources allocate.c block.c capture.c context.c copy.c counts.c device.c engine.c event.c graph.c
    grid.c lockstep.c lookup.c memory.c mmu.c module.c multicast.c old_names.c pointer.c sim.c
    stream.c strong.c switch.S topology.c vmm.c)
list(TRANSFORM sources PREPEND driver/)
foreach(name clock host kernels model report shadow streams weaken)
  list(APPEND sources races/${name}.c)
endforeach()
set_source_files_properties(driver/switch.S PROPERTIES LANGUAGE C COMPILE_OPTIONS
                            "-x;assembler-with-cpp")
add_library(gpusim SHARED ${sources})
set_target_properties(gpusim PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${SW_GPUSIM_FOLDER})
target_include_directories(gpusim PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/tests)
target_include_directories(gpusim SYSTEM PUBLIC ${SW_CUDA_INCLUDE})
# Like the real driver it is never instrumented: sanitizers would lose their way among the fibers.
target_compile_options(gpusim PRIVATE -O2 -g -fno-sanitize=all -fcf-protection=none
                       -Wno-unused-parameter)
target_link_libraries(gpusim PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(gpusim PRIVATE LINKER:-z,nodelete,-z,now,-Bsymbolic)
# It answers for NVML too.
file(CREATE_LINK libcuda.so.1 ${SW_GPUSIM_FOLDER}/libnvidia-ml.so.1 SYMBOLIC)

add_library(gpusim_hooks STATIC EXCLUDE_FROM_ALL races/hooks.c)
target_compile_options(gpusim_hooks PRIVATE -Wno-unused-parameter)
target_link_libraries(gpusim_hooks PRIVATE gpusim)
foreach(name memcpy memmove memset recv recvmsg sendmsg)
  target_link_options(gpusim_hooks INTERFACE LINKER:--wrap=${name})
endforeach()

add_library(sw_test_gpusim STATIC fixture.c ../support/job.c)
sw_kernels(sw_test_gpusim gpusim_test kernels.cu)
target_include_directories(sw_test_gpusim PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/tests
                           ${PROJECT_SOURCE_DIR}/include)
target_compile_options(sw_test_gpusim PUBLIC -Wno-unused-parameter)
target_link_libraries(sw_test_gpusim PUBLIC gpusim Threads::Threads)

foreach(name abi counts faults hardware litmus memory streams)
  sw_test(gpusim_${name} SOURCES ${name}_test.c LINK sw_test_gpusim LABELS gpusim
          ENV ${SW_GPUSIM_ENV})
endforeach()
sw_kernels(test_gpusim_litmus litmus litmus.cu)
target_compile_definitions(test_gpusim_litmus PRIVATE
                           LITMUS_SOURCE="${CMAKE_CURRENT_SOURCE_DIR}/litmus.cu")
target_sources(test_gpusim_abi PRIVATE abi_ours.c)
target_link_libraries(test_gpusim_abi PRIVATE sw_driver)
target_sources(test_gpusim_hardware PRIVATE ../support/reference.c)
# Started by hand or by scripts/gpu-check, these take the machine's own driver.
set_target_properties(test_gpusim_faults test_gpusim_hardware test_gpusim_memory test_gpusim_streams
                      PROPERTIES SKIP_BUILD_RPATH ON)
