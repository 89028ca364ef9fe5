function(verbline_project_test name script)
  add_test(NAME Project.${name} COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${ARGN}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

verbline_project_test(LayerCheckCatchesViolations check_layers_test.sh
  ${PROJECT_SOURCE_DIR}/scripts/check-layers.sh)
verbline_project_test(LinksOfTheManualLeadSomewhere links_test.sh)

# These only compile, so a sanitizer has nothing to add.
if(CMAKE_BUILD_TYPE STREQUAL Release)
  set(compile ${CMAKE_CXX_COMPILER} -std=c++20 -Wall -Wextra -Wpedantic -Werror -Iinclude
    -idirafter ${VERBLINE_ASIO_INCLUDE_DIR} -DASIO_HAS_CO_AWAIT)
  verbline_project_test(CodeOfTheManualCompiles manual_test.sh ${compile})
  verbline_project_test(EachHeaderCompilesAlone headers_test.sh ${compile})
  verbline_project_test(WrongUsesDoNotCompile wrong_use_test.sh ${compile})
  set_tests_properties(Project.EachHeaderCompilesAlone Project.WrongUsesDoNotCompile
    PROPERTIES TIMEOUT 900)
endif()
