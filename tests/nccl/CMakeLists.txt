add_library(sw_test_nccl STATIC harness.c)
target_link_libraries(sw_test_nccl PUBLIC sw_test_ranks nccl ${CMAKE_DL_LIBS})

set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(no_gpu CUDA_VISIBLE_DEVICES=-1)
sw_test(nccl_abi SOURCES abi_test.c LINK sw_test_nccl ARGS ${here}/symbols.txt)
sw_test(nccl_arguments SOURCES arguments_test.c LINK sw_test_nccl ENV ${no_gpu})
sw_test(nccl_collectives SOURCES collectives_test.c ../support/reference.c LINK sw_test_nccl
        ENV ${no_gpu})
foreach(name comm groups nonblocking abort recovery)
  sw_test(nccl_${name} SOURCES ${name}_test.c LINK sw_test_nccl LABELS threads ENV ${no_gpu})
endforeach()
sw_test(nccl_config SOURCES config_test.c ${PROJECT_SOURCE_DIR}/src/nccl/config.c
        LINK sw_test_nccl switchyard ENV ${no_gpu})

sw_test_run(example_recover recover)
sw_test_run(nccl_exports ${here}/exports.sh ARGS $<TARGET_FILE:nccl> $<TARGET_FILE:switchyard>)
# An outside program has no sanitizer runtime.
if(NOT SW_SANITIZE)
  sw_test_run(nccl_home ${here}/home.sh
              ARGS ${PROJECT_BINARY_DIR} ${CMAKE_COMMAND} ${CMAKE_C_COMPILER} ENV ${no_gpu})
endif()

# Listed so that the linters know how to compile it; home.sh builds it as a user would.
add_library(nccl_client OBJECT EXCLUDE_FROM_ALL client.c)
target_link_libraries(nccl_client PRIVATE nccl)

add_library(sw_test_nccl_gpu STATIC gpu_harness.c)
target_link_libraries(sw_test_nccl_gpu PUBLIC sw_test_nccl sw_test_gpu switchyard)
sw_gpu_test(nccl_calls SOURCES gpu_calls_test.c LINK sw_test_nccl_gpu)
sw_gpu_test(nccl_comm SOURCES gpu_comm_test.c LINK sw_test_nccl_gpu)
sw_gpu_test(nccl_signals SOURCES signals_test.c LINK sw_test_nccl_gpu ARGS gpu)
sw_gpu_test(nccl_lsa SOURCES lsa_test.c LINK sw_test_nccl_gpu)
sw_test_run(nccl_signals test_gpu_nccl_signals ENV ${no_gpu})

if(NOT TARGET gpusim)
  return()
endif()
set(simulator ${SW_GPUSIM_ENV} SW_TRANSPORTS=shm,nvlink,tcp SW_GPU_STAGING=64K SW_MAX_SMS=2)
foreach(name comm groups recovery)
  sw_test_run(gpu_nccl_host_${name} test_nccl_${name} LABELS gpu ENV ${simulator})
endforeach()
if(SW_SANITIZE)
  return()
endif()

# NVIDIA's NCCL: beside the toolkit, in its Python package, or in the system's folders.
set(hints ${SW_CUDA_INCLUDE}/.. ${SW_CUDA_INCLUDE}/../../nccl)
find_path(SW_NVIDIA_NCCL_INCLUDE nccl.h HINTS ${hints} PATH_SUFFIXES include)
find_library(SW_NVIDIA_NCCL NAMES nccl libnccl.so.2 HINTS ${hints} PATH_SUFFIXES lib lib64)
if(SW_NVIDIA_NCCL)
  set(nvidia ${SW_NVIDIA_NCCL})
endif()
sw_test_run(gpu_nccl_pynccl python3 LABELS gpu ENV ${simulator} ARGS -B ${here}/pynccl_test.py
            $<TARGET_FILE:nccl> ${nvidia})
if(SW_NVIDIA_NCCL_INCLUDE AND SW_NVIDIA_NCCL)
  add_executable(nvidia_nccl_client nvidia_client.c)
  target_include_directories(nvidia_nccl_client SYSTEM PRIVATE ${SW_NVIDIA_NCCL_INCLUDE})
  target_link_libraries(nvidia_nccl_client PRIVATE ${SW_NVIDIA_NCCL} gpusim)
  set_target_properties(nvidia_nccl_client PROPERTIES SKIP_BUILD_RPATH ON
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  add_dependencies(gpu_check nvidia_nccl_client)
  sw_test_run(gpu_nccl_nvidia ${here}/nvidia.sh LABELS gpu ENV ${simulator}
              ARGS $<TARGET_FILE:nvidia_nccl_client> $<TARGET_FILE_DIR:nccl>)
else()
  sw_test_missing(gpu_nccl_nvidia "NVIDIA NCCL is not installed" LABELS gpu)
endif()
