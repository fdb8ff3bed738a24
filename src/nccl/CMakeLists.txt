add_library(nccl SHARED call.c children.c collectives.c comm.c config.c end.c error.c gpu.c group.c
            handles.c init.c lsa.c memory.c operators.c setup.c signals.c table.c unsupported.c
            windows.c)
target_link_libraries(nccl PRIVATE switchyard Threads::Threads)
target_include_directories(nccl PRIVATE ${PROJECT_SOURCE_DIR}/include INTERFACE
                           $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                           $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include/switchyard/nccl>
                           $<INSTALL_INTERFACE:include/switchyard/nccl>)
target_compile_options(nccl PRIVATE -fno-plt)
# NVIDIA's library may be in the process too, with the same names.
target_link_options(nccl PRIVATE LINKER:-Bsymbolic-functions)
# Our own programs build the same wherever CUDA is installed. They get an RPATH, which unlike a
# RUNPATH wins over an LD_LIBRARY_PATH that holds NVIDIA's library.
target_compile_definitions(nccl PUBLIC $<BUILD_INTERFACE:SW_NCCL_NO_CUDA>)
target_link_options(nccl INTERFACE $<BUILD_INTERFACE:LINKER:--disable-new-dtags>)

# The loader takes $ORIGIN from the name that it opened, without following links. So libswitchyard
# is sought above the real file, then beside the link in NCCL_HOME, and last by its full path, for
# links that users make. That path is known only when installing, so room is left for it.
set(relative_rpath "$ORIGIN/..:$ORIGIN")
string(REPEAT "_" 255 room)
set_target_properties(nccl PROPERTIES SOVERSION 2
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/switchyard
                      BUILD_RPATH "${relative_rpath}" INSTALL_RPATH "${relative_rpath}:/${room}")

# NCCL_HOME is made of relative links, so the installed one is a copy of this one.
set(home ${PROJECT_BINARY_DIR}/lib/switchyard/nccl-home)
set(core $<TARGET_SONAME_FILE_NAME:switchyard>)
configure_file(${PROJECT_SOURCE_DIR}/include/switchyard/nccl/nccl.h ${home}/include/nccl.h COPYONLY)
add_custom_command(TARGET nccl POST_BUILD VERBATIM
  COMMAND ${CMAKE_COMMAND} -E make_directory ${home}/lib
  COMMAND ${CMAKE_COMMAND} -E create_symlink ../../libnccl.so.2 ${home}/lib/libnccl.so.2
  COMMAND ${CMAKE_COMMAND} -E create_symlink libnccl.so.2 ${home}/lib/libnccl.so
  COMMAND ${CMAKE_COMMAND} -E create_symlink ../../../${core} ${home}/lib/${core})

install(TARGETS nccl LIBRARY DESTINATION lib/switchyard)
install(FILES ${PROJECT_SOURCE_DIR}/include/switchyard/nccl/nccl.h
        DESTINATION include/switchyard/nccl)
install(DIRECTORY ${home} DESTINATION lib/switchyard)
install(CODE "set(room \"/${room}\")")
install(SCRIPT finish_install.cmake)
