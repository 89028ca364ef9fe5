# The extension module of the Python package. pyproject.toml builds it with scikit-build-core.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
  OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# nanobind's own sources are not written for a unity build.
set(is_unity_build ${CMAKE_UNITY_BUILD})
set(CMAKE_UNITY_BUILD OFF)
file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(verbline_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN verbline
  ${sources})
set(CMAKE_UNITY_BUILD ${is_unity_build})
set_target_properties(verbline_python PROPERTIES OUTPUT_NAME _native UNITY_BUILD ${is_unity_build})
target_include_directories(verbline_python PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(verbline_python PRIVATE verbline::verbline fmt::fmt)
# The module exports nothing of the library, so it can share a process with another copy.
target_link_options(verbline_python PRIVATE LINKER:--exclude-libs,ALL)
verbline_warnings(verbline_python)

if(SKBUILD)
  install(TARGETS verbline_python LIBRARY DESTINATION .)
  include(${PROJECT_SOURCE_DIR}/cmake/install-command.cmake)
endif()
