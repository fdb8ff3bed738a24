# Defines the target Switchyard::switchyard.
include("${CMAKE_CURRENT_LIST_DIR}/switchyard-targets.cmake")
