sw_part(transports SOURCES outbox.c rdma/port.c rdma/probe.c rdma/setup.c registry.c
        socket/connection.c socket/frame.c socket/mesh.c USES base bootstrap topology)

# sw_transport(NAME SOURCES... [HEADER FILE]) builds a row of src/base/transport_rows.h. With HEADER
# it is left out if that is not found. Its library is not linked, but loaded when used.
function(sw_transport name)
  cmake_parse_arguments(TRANSPORT "" HEADER "" ${ARGN})
  string(TOUPPER ${name} upper)
  set_property(GLOBAL APPEND PROPERTY SW_ALL_TRANSPORTS ${name})
  if(TRANSPORT_HEADER)
    option(SW_WITH_${upper} "Build the ${name} transport, if its headers are found" ON)
    include(CheckIncludeFile)
    if(NOT SW_HAVE_${upper}) # they may have been installed since the last look
      unset(SW_HAVE_${upper} CACHE)
    endif()
    check_include_file(${TRANSPORT_HEADER} SW_HAVE_${upper})
  endif()
  set(built 0)
  if(NOT TRANSPORT_HEADER OR (SW_WITH_${upper} AND SW_HAVE_${upper}))
    set(built 1)
    target_sources(sw_transports PRIVATE ${TRANSPORT_UNPARSED_ARGUMENTS})
    set_property(GLOBAL APPEND PROPERTY SW_TRANSPORTS ${name})
  elseif(SW_REQUIRE_ALL)
    message(FATAL_ERROR "The transport ${name} needs ${TRANSPORT_HEADER}, and SW_WITH_${upper}")
  endif()
  target_compile_definitions(sw_transports PRIVATE SW_BUILT_${upper}=${built})
endfunction()

sw_transport(shm shm/shm.c)
sw_transport(tcp tcp/tcp.c)
sw_transport(verbs verbs/rail.c verbs/verbs.c HEADER infiniband/verbs.h)
sw_transport(ofi ofi/ofi.c ofi/provider.c ofi/rail.c ofi/traffic.c HEADER rdma/fabric.h)
sw_transport(ucx ucx/ucx.c ucx/worker.c HEADER ucp/api/ucp.h)
