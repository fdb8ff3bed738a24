# Builds against an installed Switchyard: cmake -S examples -B DIR -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.20)
project(SwitchyardExamples LANGUAGES C)

if(NOT TARGET switchyard)
  find_package(Switchyard 0.1 REQUIRED)
endif()

foreach(name all_reduce kv_cache moe put_signal recover weight_update)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE Switchyard::switchyard)
endforeach()

find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(OPENBLAS QUIET IMPORTED_TARGET openblas)
endif()
if(OPENBLAS_FOUND)
  add_executable(gemm_overlap gemm_overlap.c)
  target_link_libraries(gemm_overlap PRIVATE Switchyard::switchyard PkgConfig::OPENBLAS m)
endif()
