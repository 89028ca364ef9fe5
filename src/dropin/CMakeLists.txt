# What `verbline run` loads into a program. The build tree has the layout of an installation.
include(GNUInstallDirs)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR}
  OUTPUT_VARIABLE bin_to_lib)
set(VERBLINE_DROPIN_FROM_BIN ${bin_to_lib}/verbline CACHE INTERNAL "")
cmake_path(SET CMAKE_LIBRARY_OUTPUT_DIRECTORY NORMALIZE
  ${PROJECT_BINARY_DIR}/bin/${VERBLINE_DROPIN_FROM_BIN})

include(core.cmake)
add_subdirectory(facade)
