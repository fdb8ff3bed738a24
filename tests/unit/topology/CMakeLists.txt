sw_test(topology SOURCES topology_test.c LINK sw_topology ARGS ${CMAKE_CURRENT_SOURCE_DIR})
