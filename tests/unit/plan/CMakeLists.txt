add_library(plan_fixture STATIC fixture.c)
target_include_directories(plan_fixture PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(plan_fixture PUBLIC sw_algorithms sw_plan_check)

foreach(name algorithms checker seal select)
  sw_test(plan_${name} SOURCES ${name}.c LINK plan_fixture)
endforeach()
sw_test_run(plan_algorithms_wide test_plan_algorithms ARGS wide LABELS slow)
