# Builds against an installed Switchyard: cmake -S examples -B DIR -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.20)
project(SwitchyardExamples LANGUAGES C)

if(NOT TARGET switchyard)
  find_package(Switchyard 0.1 REQUIRED)
endif()

foreach(name all_reduce kv_cache put_signal recover weight_update)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE Switchyard::switchyard)
endforeach()
