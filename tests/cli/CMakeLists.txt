if(TARGET example_hello)
  add_test(NAME Examples.HelloPrintsItsGreeting
    COMMAND bash -c "said=$(\"$0\" 2>&1) && test \"$said\" = hello" $<TARGET_FILE:example_hello>)
  set_tests_properties(Examples.HelloPrintsItsGreeting PROPERTIES
    ENVIRONMENT VERBLINE_INTERFACES=lo TIMEOUT 60)
endif()

if(VERBLINE_RUN)
  pkg_get_variable(rdma_core_folder libibverbs libdir)
  add_test(NAME Facades.ExportEverySymbolOfTheInstalledRdmaCore
    COMMAND bash ${PROJECT_SOURCE_DIR}/tests/dropin/symbols_test.sh
            $<TARGET_FILE_DIR:verbline_ibverbs> ${rdma_core_folder})
  set_tests_properties(Facades.ExportEverySymbolOfTheInstalledRdmaCore PROPERTIES TIMEOUT 60)
endif()

if(NOT TARGET verbline_cli)
  return()
endif()

add_executable(cli_test_peer peer.cpp)
target_link_libraries(cli_test_peer PRIVATE verbline::verbline)
verbline_warnings(cli_test_peer)
add_dependencies(cli_test_peer verbline_jobs)
if(TARGET ucp_jobs)
  add_dependencies(cli_test_peer ucp_jobs)
endif()

# In cases/, a function named test_NAME is one test, and one named each_NAME is a test for each
# transport. ../verbs/run.sh runs those on verbs, and the ones named card_NAME.
file(GLOB suites CONFIGURE_DEPENDS cases/*.sh)
if(NOT TARGET verbline_examples)
  list(FILTER suites EXCLUDE REGEX "/examples\\.sh$")
endif()
if(NOT VERBLINE_UCX)
  list(FILTER suites EXCLUDE REGEX "/ucx\\.sh$")
endif()
if(NOT VERBLINE_RUN)
  list(FILTER suites EXCLUDE REGEX "/run\\.sh$")
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${suites})
foreach(suite IN LISTS suites)
  cmake_path(GET suite STEM suite_name)
  file(STRINGS ${suite} definitions REGEX "^(test|each)_[a-z0-9_]+\\(\\)")
  foreach(definition IN LISTS definitions)
    string(REGEX MATCH "^(test|each)_([a-z0-9_]+)" function "${definition}")
    set(name Cli.${suite_name}.${CMAKE_MATCH_2})
    set(run bash ${CMAKE_CURRENT_SOURCE_DIR}/run_case.sh
            $<TARGET_FILE:verbline_cli> $<TARGET_FILE:cli_test_peer> ${suite} ${function})
    if(CMAKE_MATCH_1 STREQUAL test)
      add_test(NAME ${name} COMMAND ${run})
      set_tests_properties(${name} PROPERTIES TIMEOUT 120)
    else()
      foreach(transport shm tcp)
        add_test(NAME ${name}/${transport} COMMAND ${run} ${transport})
        set_tests_properties(${name}/${transport} PROPERTIES TIMEOUT 120)
      endforeach()
    endif()
  endforeach()
endforeach()
