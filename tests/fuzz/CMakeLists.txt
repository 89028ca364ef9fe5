find_package(GTest REQUIRED)

set(support data effort fixture node outcome)
list(TRANSFORM support REPLACE ".+" "../support/\\0.cpp")
add_library(verbline_fuzz_support STATIC ${support})
target_include_directories(verbline_fuzz_support PUBLIC .. ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(verbline_fuzz_support PUBLIC verbline::verbline GTest::gtest fmt::fmt)

# Each source here is one program, named fuzz_NAME.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(fuzz_${name} ${source})
  target_link_libraries(fuzz_${name} PRIVATE verbline_fuzz_support)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  verbline_warnings(fuzz_${name})
endforeach()
