sw_part(topology SOURCES machine.c topology.c USES base)
