# Defines `verbline_test_program`.
include(GoogleTest)

option(VERBLINE_TEST_BATCHES "Give ctest batches of tests, each of which is one process" OFF)
set(VERBLINE_TEST_LEAVE_OUT "" CACHE FILEPATH "A file of globs for tests that batches leave out")
if(VERBLINE_TEST_LEAVE_OUT)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${VERBLINE_TEST_LEAVE_OUT})
  file(STRINGS ${VERBLINE_TEST_LEAVE_OUT} left_out REGEX "^[^#]")
  list(JOIN left_out : left_out)
endif()

# Test bodies run once, and optimising them takes far longer than that. g++ also compiles them
# sooner if AddressSanitizer's checks are calls.
set(unoptimised -O0)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_FLAGS MATCHES "-fsanitize=address")
  list(APPEND unoptimised --param=asan-instrumentation-with-call-threshold=0)
endif()

# Holds the precompiled header that the test programs share.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(verbline_test_headers OBJECT ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
target_link_libraries(verbline_test_headers PRIVATE verbline::verbline GTest::gtest)
verbline_warnings(verbline_test_headers)
target_compile_options(verbline_test_headers PRIVATE ${unoptimised})
verbline_precompile(verbline_test_headers <random> <set> <thread> <gtest/gtest.h>
  <verbline/verbline.hpp>)

# Divides the tests of a program among `count` tests of ctest. It leaves out the route shm_indirect,
# which has the link of shm and the frames of tcp.
function(verbline_test_batches name count)
  math(EXPR last "${count} - 1")
  foreach(index RANGE ${last})
    add_test(NAME ${name}/${index} COMMAND ${name} "--gtest_filter=*-*/shm_indirect*:${left_out}")
    set_tests_properties(${name}/${index} PROPERTIES ${ARGN}
      ENVIRONMENT "GTEST_TOTAL_SHARDS=${count};GTEST_SHARD_INDEX=${index}")
  endforeach()
endfunction()

# Makes one executable of the sources in the folders that follow its name. LABEL gives each of its
# tests a ctest label, OPTIMISED compiles it with -Og, and NEEDS_CARD keeps it out of ctest and out
# of the default build.
function(verbline_test_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "NEEDS_CARD;OPTIMISED" LABEL "")
  list(TRANSFORM arg_UNPARSED_ARGUMENTS APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  list(REMOVE_ITEM sources ${support_sources})
  if(NOT sources)
    return()
  endif()
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE verbline_test_support rapidcheck)
  verbline_warnings(${name})
  if(arg_OPTIMISED)
    target_compile_options(${name} PRIVATE -Og)
  else()
    target_compile_options(${name} PRIVATE ${unoptimised})
    target_precompile_headers(${name} REUSE_FROM verbline_test_headers)
  endif()
  if(arg_LABEL)
    set(labels LABELS ${arg_LABEL})
  endif()
  if(arg_NEEDS_CARD)
    set_target_properties(${name} PROPERTIES EXCLUDE_FROM_ALL ON)
  elseif(VERBLINE_TEST_BATCHES)
    list(FILTER sources INCLUDE REGEX "_test\\.cpp$")
    list(LENGTH sources count)
    verbline_test_batches(${name} ${count} ${labels})
  else()
    gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
      PROPERTIES ${labels})
  endif()
endfunction()
