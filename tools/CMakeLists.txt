add_executable(sw-info job.c json.c main.c plan.c system.c topology.c)
# Fusion's kernels register themselves, so nothing refers to them.
target_sources(sw-info PRIVATE $<TARGET_OBJECTS:sw_gpu_fusion>)
target_link_libraries(sw-info PRIVATE sw_executor sw_reduce sw_transports)
install(TARGETS sw-info RUNTIME DESTINATION bin)

# The library looks for it in this folder, so building the library builds it too.
add_executable(sw-report report.c)
target_link_libraries(sw-report PRIVATE sw_base)
set_target_properties(sw-report PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                      ${PROJECT_BINARY_DIR}/lib/switchyard)
add_dependencies(switchyard sw-report)
install(TARGETS sw-report RUNTIME DESTINATION lib/switchyard)
