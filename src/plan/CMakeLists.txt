sw_part(plan SOURCES build.c plan.c print.c seal.c USES base topology)
