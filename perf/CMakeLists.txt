add_executable(sw-scale scale.c)
target_link_libraries(sw-scale PRIVATE switchyard Threads::Threads)

if(NOT SW_BUILD_PERF)
  return()
endif()
find_package(MPI QUIET COMPONENTS C)
if(NOT MPI_C_FOUND)
  return()
endif()

# A library of objects, so that a test can link the program with faults put in.
add_library(sw_perf_objects OBJECT calibrate.c commands.c data.c footprint.c job.c json.c main.c
            measure.c moe.c moe_batch.c moe_mpi.c mpi_calls.c nccl_calls.c options.c output_file.c
            overlap.c put.c results.c rmsnorm.c table.c workload.c
            ${PROJECT_SOURCE_DIR}/src/base/parse.c)
target_include_directories(sw_perf_objects PUBLIC ${PROJECT_SOURCE_DIR}/include
                           PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(sw_perf_objects PRIVATE SW_PERF_VERSION="${PROJECT_VERSION}")
# An rpath of the old kind outranks LD_LIBRARY_PATH, which often leads to NVIDIA's libnccl.so.2.
target_link_libraries(sw_perf_objects PUBLIC nccl switchyard MPI::MPI_C m
                      -Wl,--disable-new-dtags)

add_executable(sw-perf)
target_link_libraries(sw-perf PRIVATE sw_perf_objects)
set_target_properties(sw-perf PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/switchyard:$ORIGIN/../lib")
install(TARGETS sw-perf RUNTIME DESTINATION bin)
