find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(verbline_cli ${sources})
set_target_properties(verbline_cli PROPERTIES OUTPUT_NAME verbline)
target_include_directories(verbline_cli PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(verbline_cli
  PRIVATE verbline::verbline fmt::fmt CLI11::CLI11 nlohmann_json::nlohmann_json
          PkgConfig::verbline_gcrypt PkgConfig::verbline_isal)
verbline_precompile(verbline_cli <fmt/core.h>)
verbline_warnings(verbline_cli)
