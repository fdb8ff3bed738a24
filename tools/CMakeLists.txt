add_executable(sw-info job.c main.c plan.c system.c topology.c)
target_link_libraries(sw-info PRIVATE sw_algorithms sw_reduce sw_transports)
install(TARGETS sw-info RUNTIME DESTINATION bin)
