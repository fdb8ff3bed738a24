sw_part(topology SOURCES layout.c machine.c topology.c USES base)
