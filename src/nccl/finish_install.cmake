# Writes the full path of the installed lib folder over `room` in libnccl.so.2's search path.
get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}" ABSOLUTE)
string(LENGTH "${prefix}/lib" needed)
string(LENGTH "${room}" available)
if(needed LESS_EQUAL available AND NOT prefix MATCHES ":")
  set(library "$ENV{DESTDIR}${prefix}/lib/switchyard/libnccl.so.2")
  # A packager's CMAKE_SKIP_INSTALL_RPATH leaves no path to change.
  file(STRINGS "${library}" has_room REGEX "${room}")
  if(has_room)
    file(RPATH_CHANGE FILE "${library}" OLD_RPATH "${room}" NEW_RPATH "${prefix}/lib")
  endif()
endif()
