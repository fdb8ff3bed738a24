cmake_minimum_required(VERSION 3.20)
project(Switchyard VERSION 0.1.0 LANGUAGES C)

option(SW_WERROR "Treat warnings as errors" OFF)
option(SW_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SW_BUILD_PERF "Build sw-perf" ON)
option(SW_REQUIRE_ALL "Fail if a transport, hwloc or a GPU architecture cannot be built" OFF)
set(SW_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The build tree has the installed layout.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

find_package(Threads REQUIRED)

add_compile_definitions(_GNU_SOURCE)
# Contraction to FMA would make results depend on the CPU.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wshadow -Wstrict-prototypes
                    -Wmissing-prototypes -Wvla -Wno-missing-field-initializers)
if(SW_WERROR)
  add_compile_options(-Werror)
endif()
if(SW_SANITIZE)
  add_compile_options(-fsanitize=${SW_SANITIZE} -fno-sanitize-recover=all -g
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${SW_SANITIZE})
endif()

# sw_part(NAME SOURCES ... USES ...) declares one layer of the library, as the static library
# sw_NAME. libswitchyard.so holds them all; tests and sw-info link the ones that they look into.
function(sw_part name)
  cmake_parse_arguments(PART "" "" "SOURCES;USES" ${ARGN})
  add_library(sw_${name} STATIC ${PART_SOURCES})
  target_include_directories(sw_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include
                             ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR})
  list(TRANSFORM PART_USES PREPEND sw_)
  target_link_libraries(sw_${name} PUBLIC Threads::Threads ${CMAKE_DL_LIBS} ${PART_USES})
  set_property(GLOBAL APPEND PROPERTY SW_PARTS sw_${name})
  if(COMMAND sw_add_reporting_part)
    sw_add_reporting_part(sw_${name})
  endif()
endfunction()

include(cmake/Cuda.cmake)
if(SW_BUILD_TESTS)
  include(tests/gpusim/Simulator.cmake)
endif()

foreach(dir src/base src/gpu src/topology src/reduce src/bootstrap src/plan algorithms transports
            src/window src/core src/host src/health src/comm moe fusion)
  add_subdirectory(${dir})
endforeach()

# sw_library(NAME SOURCES... [PART_SUFFIX SUFFIX]) makes a whole library from all parts. Tests add
# SOURCES, such as a transport in the place of another.
function(sw_library name)
  cmake_parse_arguments(LIBRARY "" PART_SUFFIX "" ${ARGN})
  get_property(parts GLOBAL PROPERTY SW_PARTS)
  list(TRANSFORM parts REPLACE ".+" "$<TARGET_OBJECTS:\\0${LIBRARY_PART_SUFFIX}>")
  add_library(${name} SHARED ${parts} ${LIBRARY_UNPARSED_ARGUMENTS})
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                             PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  # Its threads and fork handlers may outlive a dlclose.
  target_link_options(${name} PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
endfunction()

sw_library(switchyard)
set_target_properties(switchyard PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
include(cmake/Install.cmake)

foreach(dir src/nccl tools perf examples python)
  add_subdirectory(${dir})
endforeach()
if(SW_BUILD_TESTS)
  enable_testing()
  include(cmake/Testing.cmake)
  add_subdirectory(tests)
endif()
