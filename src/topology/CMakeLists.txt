sw_part(topology SOURCES hwloc.c layout.c locality.c machine.c topology.c USES base)

# hwloc is not linked, but loaded when used. Distances by name came with 2.1.
option(SW_WITH_HWLOC "Read the topology from hwloc, if its headers are found" ON)
if(NOT SW_HAVE_HWLOC) # they may have been installed since the last look
  unset(SW_HAVE_HWLOC CACHE)
endif()
include(CheckCSourceCompiles)
check_c_source_compiles("#include <hwloc.h>
  int main(void) { return sizeof(char[HWLOC_API_VERSION >> 16 == 2 ? 1 : -1]) +
                          sizeof(&hwloc_distances_get_by_name); }" SW_HAVE_HWLOC)
if(SW_WITH_HWLOC AND SW_HAVE_HWLOC)
  target_compile_definitions(sw_topology PUBLIC SW_HAVE_HWLOC)
  message(STATUS "Topology: hwloc")
elseif(SW_REQUIRE_ALL)
  message(FATAL_ERROR "The topology needs the headers of hwloc 2.1 or later, and SW_WITH_HWLOC")
else()
  message(STATUS "Topology: without hwloc, so NICs are not chosen by distance")
endif()
