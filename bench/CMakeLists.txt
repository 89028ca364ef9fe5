file(GLOB sources CONFIGURE_DEPENDS scale/*.cpp)
add_executable(verbline_scale EXCLUDE_FROM_ALL ${sources} ../cli/child.cpp)
target_include_directories(verbline_scale
  PRIVATE ${PROJECT_SOURCE_DIR}/cli ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(verbline_scale PRIVATE verbline::verbline fmt::fmt)
verbline_warnings(verbline_scale)
