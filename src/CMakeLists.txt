file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(verbline ${sources})
add_library(verbline::verbline ALIAS verbline)

target_compile_features(verbline PUBLIC cxx_std_20)
target_include_directories(verbline
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(verbline PUBLIC Threads::Threads PRIVATE fmt::fmt PkgConfig::gcrypt)
set_source_files_properties(api/context.cpp PROPERTIES
  COMPILE_DEFINITIONS VERBLINE_VERSION="${PROJECT_VERSION}")
# Packing the pointers of a list's links into vectors only lengthens the small-message path.
target_compile_options(verbline PRIVATE -fno-tree-slp-vectorize)
verbline_warnings(verbline)
