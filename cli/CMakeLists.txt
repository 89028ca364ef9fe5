find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(verbline_cli ${sources})
set_target_properties(verbline_cli PROPERTIES OUTPUT_NAME verbline)
# Of the private headers, the command includes only those of src/util.
target_include_directories(verbline_cli
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(verbline_cli
  PRIVATE verbline::verbline fmt::fmt CLI11::CLI11 nlohmann_json::nlohmann_json
          PkgConfig::verbline_gcrypt PkgConfig::verbline_isal)
# g++ stops inlining in a large unit, which would slow the benchmarks' own loops.
if(CMAKE_BUILD_TYPE STREQUAL Release)
  set_source_files_properties(bench/grant_tests.cpp bench/message_tests.cpp
    PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()
# Only run.cpp is compiled again when VERBLINE_RUN changes.
set_source_files_properties(run.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
target_link_libraries(verbline_cli PRIVATE ${CMAKE_DL_LIBS})
if(VERBLINE_RUN)
  list(JOIN VERBLINE_FACADES "\",\"" quoted_facades)
  set_property(SOURCE run.cpp PROPERTY COMPILE_DEFINITIONS
    "VERBLINE_DROPIN_FROM_BIN=\"${VERBLINE_DROPIN_FROM_BIN}\""
    "VERBLINE_FACADES=\"${quoted_facades}\"")
  add_dependencies(verbline_cli verbline_preloads)
  if(TARGET verbline_device)
    add_dependencies(verbline_cli verbline_device)
  endif()
endif()
# A preset that only checks the command can skip optimising it.
target_compile_options(verbline_cli PRIVATE ${VERBLINE_CLI_FLAGS})
verbline_precompile(verbline_cli <fmt/format.h>)
verbline_warnings(verbline_cli)
