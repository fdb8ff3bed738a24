sw_part(topology SOURCES topology.c USES base)
