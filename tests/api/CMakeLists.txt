# The harness. A program names it before the library that it tests.
add_library(sw_test_ranks STATIC ../support/job.c ../support/ranks.c)
target_include_directories(sw_test_ranks PUBLIC ${PROJECT_SOURCE_DIR}/include
                           ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(sw_test_ranks PUBLIC Threads::Threads)

sw_test(job SOURCES job_test.c LINK sw_test_ranks)
