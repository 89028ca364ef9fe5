# The presets include this, since a preset cannot itself ask whether a program is installed.
find_program(VERBLINE_CCACHE ccache)
if(VERBLINE_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${VERBLINE_CCACHE})
endif()
