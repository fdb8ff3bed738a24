# Installs libswitchyard.so with its headers, CMake package and pkg-config file, and says what the
# build holds. The programs and the NCCL library have their rules beside their targets.
include(CMakePackageConfigHelpers)

add_library(Switchyard::switchyard ALIAS switchyard)
install(TARGETS switchyard EXPORT switchyard-targets LIBRARY DESTINATION lib
        INCLUDES DESTINATION include)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ DESTINATION include FILES_MATCHING PATTERN "*.h"
        PATTERN "*.cuh")
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION share/doc/switchyard)

# With a lower-case file name, find_package finds the package as Switchyard and as switchyard.
install(EXPORT switchyard-targets NAMESPACE Switchyard:: DESTINATION lib/cmake/switchyard)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/switchyard-config-version.cmake
                                 COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/switchyard-config.cmake
              ${PROJECT_BINARY_DIR}/switchyard-config-version.cmake
        DESTINATION lib/cmake/switchyard)

configure_file(${CMAKE_CURRENT_LIST_DIR}/switchyard.pc.in ${PROJECT_BINARY_DIR}/switchyard.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/switchyard.pc DESTINATION lib/pkgconfig)

function(sw_say_what_is_built)
  set(perf "yes")
  if(NOT SW_BUILD_PERF)
    set(perf "no (SW_BUILD_PERF is off)")
  elseif(NOT TARGET sw_perf_mpi)
    set(perf "for one process (MPI was not found; on Debian, install libopenmpi-dev)")
  endif()
  set(tests "no")
  if(SW_BUILD_TESTS)
    set(tests "yes")
  endif()
  get_property(transports GLOBAL PROPERTY SW_TRANSPORTS)
  list(JOIN transports ", " transports)
  message(STATUS "Switchyard ${PROJECT_VERSION}: libswitchyard.so (${transports}), libnccl.so.2, "
                 "sw-info")
  set(kernels "GPU kernels: ${SW_CUDA_SUMMARY}")
  if(NOT SW_CUDA_ARCHS STREQUAL "all")
    string(APPEND kernels ". For more: ${SW_CUDA_REMEDY}")
  endif()
  message(STATUS "  ${kernels}")
  # pip shows a build's output only with -v, so this goes to the terminal too, if there is one.
  if(SKBUILD)
    execute_process(COMMAND sh -c "printf '\\n  Switchyard %s\\n' \"$0\" >/dev/tty" "${kernels}"
                    ERROR_QUIET)
  endif()
  message(STATUS "  sw-perf: ${perf}")
  message(STATUS "  tests: ${tests}")
endfunction()
cmake_language(DEFER CALL sw_say_what_is_built)
