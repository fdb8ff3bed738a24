add_executable(sw-scale scale.c)
target_link_libraries(sw-scale PRIVATE switchyard Threads::Threads)

if(NOT SW_BUILD_PERF)
  return()
endif()
find_package(MPI QUIET COMPONENTS C)

# Libraries of objects, so that tests can link the program with faults put in, and without MPI.
add_library(sw_perf_objects OBJECT bare.c calibrate.c commands.c costs.c data.c footprint.c gpu.c
            job.c json.c main.c measure.c moe.c moe_batch.c moe_report.c nccl_api.c nccl_calls.c
            options.c output_file.c overlap.c put.c requests.c results.c rmsnorm.c table.c team.c
            workload.c ${PROJECT_SOURCE_DIR}/src/base/parse.c)
target_include_directories(sw_perf_objects PUBLIC ${PROJECT_SOURCE_DIR}/include
                           ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(sw_perf_objects PRIVATE SW_PERF_VERSION="${PROJECT_VERSION}")
# An rpath of the old kind outranks LD_LIBRARY_PATH, which often leads to NVIDIA's libnccl.so.2.
target_link_libraries(sw_perf_objects PUBLIC nccl switchyard Threads::Threads m ${CMAKE_DL_LIBS}
                      -Wl,--disable-new-dtags)

add_library(sw_perf_no_mpi OBJECT no_mpi.c)
target_link_libraries(sw_perf_no_mpi PUBLIC sw_perf_objects)
set(processes sw_perf_no_mpi)
set(mpi_sources moe_mpi.c mpi_calls.c processes.c)
if(MPI_C_FOUND)
  add_library(sw_perf_mpi OBJECT ${mpi_sources})
  target_link_libraries(sw_perf_mpi PUBLIC sw_perf_objects MPI::MPI_C)
  set(processes sw_perf_mpi)
endif()

# The same program on each MPI that scripts/setup.sh has installed for scripts/bench.
foreach(mpi mpich openmpi)
  set(prefix ${PROJECT_SOURCE_DIR}/build-peers/${mpi})
  if(EXISTS ${prefix}/complete)
    add_executable(sw-perf-${mpi} EXCLUDE_FROM_ALL ${mpi_sources})
    target_include_directories(sw-perf-${mpi} SYSTEM PRIVATE ${prefix}/include)
    target_link_libraries(sw-perf-${mpi} PRIVATE sw_perf_objects ${prefix}/lib/libmpi.so)
  endif()
endforeach()

add_executable(sw-perf)
target_link_libraries(sw-perf PRIVATE sw_perf_objects ${processes})
set_target_properties(sw-perf PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/switchyard:$ORIGIN/../lib")
install(TARGETS sw-perf RUNTIME DESTINATION bin)
