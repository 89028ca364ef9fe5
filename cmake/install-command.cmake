# Installs the command and its libraries. The Python package has them too.
include(GNUInstallDirs)

if(VERBLINE_BUILD_CLI)
  install(TARGETS verbline_cli)
endif()

# What `verbline run` loads. Only that command puts this folder on the library path.
if(VERBLINE_RUN)
  list(TRANSFORM VERBLINE_FACADES PREPEND verbline_ OUTPUT_VARIABLE run_targets)
  list(APPEND run_targets verbline_shim verbline_audit)
  if(TARGET verbline_device)
    list(APPEND run_targets verbline_device)
  endif()
  install(TARGETS ${run_targets} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/verbline)
endif()
