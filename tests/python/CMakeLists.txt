# The Python package, as python/CMakeLists.txt lays it out in the build tree. Python cannot load a
# library that was built with sanitizers.
if(SW_SANITIZE)
  return()
endif()

sw_test_run(python_abi python3 ARGS -B ${CMAKE_CURRENT_SOURCE_DIR}/test_abi.py
            ENV PYTHONPATH=${PROJECT_SOURCE_DIR}/python CC=${CMAKE_C_COMPILER})

# sw_python_test(NAME ARGUMENT OF python... [ENV ...])
function(sw_python_test name)
  cmake_parse_arguments(TEST "" "" "ENV" ${ARGN})
  sw_test_run(python_${name} ${CMAKE_CURRENT_SOURCE_DIR}/with_torch.sh ARGS ${TEST_UNPARSED_ARGUMENTS}
              LABELS slow TIMEOUT 900 ENV PYTHONPATH=${PROJECT_BINARY_DIR}/python GLOO_SOCKET_IFNAME=lo
                              OMP_NUM_THREADS=1 HF_HUB_DISABLE_PROGRESS_BARS=1
                              TEST_BUILD_DIR=${PROJECT_BINARY_DIR} ${TEST_ENV})
  set_tests_properties(python_${name} PROPERTIES WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
endfunction()

foreach(name collectives deep_ep dispatcher examples rmsnorm groups operators package requests recorder tensors timeouts
             takeover vllm_adapter window)
  sw_python_test(${name} test_${name}.py)
endforeach()
# The tests of timeouts are left out, since they allow a loaded machine only a second or two.
sw_python_test(pytorch_suite pytorch_suite.py --ranks 3 4 8 --part 1/3
               --match "^(?!.*(timeout|monitored))")
sw_python_test(benchmark ${PROJECT_SOURCE_DIR}/perf/pytorch.py all_reduce all_gather reduce_scatter
               all_to_all --ranks 3 --rounds 1 --largest 0.001)
sw_python_test(benchmark_moe ${PROJECT_SOURCE_DIR}/perf/pytorch.py moe --rounds 1 --tokens 9)
foreach(name engine_hooks vllm_cpu vllm_modules sglang_modules)
  sw_python_test(${name} --engines test_${name}.py
                 ENV VLLM_CACHE_ROOT=${CMAKE_CURRENT_BINARY_DIR}/vllm-cache)
endforeach()
if(TARGET gpusim)
  sw_python_test(streams test_streams.py ENV ${SW_GPUSIM_ENV} SW_GPU_STAGING=8M
                 TEST_CUDA_INCLUDE=${SW_CUDA_INCLUDE})
  sw_python_test(pools test_pools.py ENV ${SW_GPUSIM_ENV} SW_GPU_STAGING=1M SW_MAX_SMS=2
                 SW_TRANSPORTS=shm,nvlink SW_COPY_ENGINES=1 TEST_CUDA_INCLUDE=${SW_CUDA_INCLUDE})
  sw_python_test(moe_streams test_moe_streams.py ENV ${SW_GPUSIM_ENV} SW_GPU_STAGING=1M SW_MAX_SMS=2
                 TEST_CUDA_INCLUDE=${SW_CUDA_INCLUDE})
endif()
