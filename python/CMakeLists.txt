# It takes Python's functions from the interpreter that loads it. Building the library builds it too.
add_library(switchyard_signals SHARED signals.c)
add_dependencies(switchyard switchyard_signals)

# What a wheel holds beside the Python sources. A wheel has no links, so each library is there once,
# under its soname.
set(for_wheel COMPONENT python EXCLUDE_FROM_ALL)
install(FILES $<TARGET_FILE:switchyard> RENAME $<TARGET_SONAME_FILE_NAME:switchyard> DESTINATION lib
        ${for_wheel})
install(TARGETS switchyard_signals LIBRARY DESTINATION lib ${for_wheel})
install(TARGETS nccl LIBRARY DESTINATION lib/switchyard NAMELINK_SKIP ${for_wheel})
install(TARGETS sw-report RUNTIME DESTINATION lib/switchyard ${for_wheel})
install(TARGETS sw-info RUNTIME DESTINATION bin ${for_wheel})
if(TARGET sw-perf)
  install(TARGETS sw-perf RUNTIME DESTINATION bin ${for_wheel})
endif()
# A linker script stands for the link that -lswitchyard looks for.
file(GENERATE OUTPUT libswitchyard.so CONTENT "INPUT($<TARGET_SONAME_FILE_NAME:switchyard>)\n")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/libswitchyard.so DESTINATION lib ${for_wheel})
install(FILES ${PROJECT_BINARY_DIR}/switchyard.pc DESTINATION lib/pkgconfig ${for_wheel})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ DESTINATION include ${for_wheel})

# The same package in the build tree, made of links: PYTHONPATH=build/python.
set(package ${CMAKE_CURRENT_BINARY_DIR}/switchyard)
file(GLOB entries CONFIGURE_DEPENDS switchyard/[a-z]* switchyard/_*.py)
file(REMOVE_RECURSE ${package})
file(MAKE_DIRECTORY ${package})
foreach(entry ${entries} ${PROJECT_SOURCE_DIR}/include ${PROJECT_BINARY_DIR}/lib
              ${PROJECT_BINARY_DIR}/bin)
  get_filename_component(name ${entry} NAME)
  file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
endforeach()
file(WRITE ${package}.dist-info/METADATA "Name: switchyard\nVersion: ${PROJECT_VERSION}\n")

# Its entry points are those of pyproject.toml, without the quotes.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/pyproject.toml)
file(READ ${PROJECT_SOURCE_DIR}/pyproject.toml project)
string(REGEX MATCHALL "\\[project\\.entry-points\\.[^\n]*\n([a-z][^\n]*\n)*" tables "${project}")
string(REGEX REPLACE "project\\.entry-points\\.|[\";]" "" entry_points "${tables}")
file(WRITE ${package}.dist-info/entry_points.txt "${entry_points}")
