sw_test(rdma_choice SOURCES choice_test.c LINK sw_test_trials switchyard)

# What every RDMA transport must pass, besides the conformance suite, test_api_window. Both take the
# transport's name.
add_executable(test_rdma_common common_test.c)
add_executable(test_rdma_verbs verbs_test.c)
foreach(program test_rdma_common test_rdma_verbs)
  target_link_libraries(${program} PRIVATE sw_test_trials switchyard m)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endforeach()

# sw_softroce_test(NAME PROGRAM ARGUMENT... [ENV NAME=VALUE...]) runs a test in a virtual machine with
# two Soft-RoCE devices.
function(sw_softroce_test name program)
  cmake_parse_arguments(TEST "" "" "ENV" ${ARGN})
  sw_test_run(${name} ${PROJECT_SOURCE_DIR}/scripts/softroce-vm LABELS slow TIMEOUT 900
              ARGS env SW_SOCKET_IFNAME==lo ${TEST_ENV} $<TARGET_FILE:${program}>
              ${TEST_UNPARSED_ARGUMENTS})
  set_tests_properties(${name} PROPERTIES PROCESSORS 2)
endfunction()

get_property(transports GLOBAL PROPERTY SW_TRANSPORTS)
if(verbs IN_LIST transports)
  sw_softroce_test(verbs_conformance test_api_window verbs)
  sw_softroce_test(verbs_common test_rdma_common verbs)
  sw_softroce_test(verbs_devices test_rdma_verbs)
endif()
if(ofi IN_LIST transports)
  add_subdirectory(ofi)
endif()

if(ucx IN_LIST transports)
  set(over_tcp ARGS ucx ENV UCX_TLS=tcp UCX_NET_DEVICES=lo)
  sw_test(ucx SOURCES ucx_test.c LINK sw_test_trials switchyard)
  sw_test_run(ucx_conformance test_api_window ${over_tcp})
  sw_test_run(ucx_common test_rdma_common ${over_tcp})
  foreach(suite collectives messages requests)
    sw_test_run(ucx_${suite} test_api_${suite} ${over_tcp})
  endforeach()
endif()
