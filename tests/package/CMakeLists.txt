# A user's project. run.sh copies it out of the checkout, and says where it is to get Verbline.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

# Names that this project could well use for itself, and that Verbline must leave alone.
set(own_variables PACKAGE_PREFIX_DIR gcrypt_FOUND isal_FOUND ssl_FOUND rdma_FOUND)
foreach(variable IN LISTS own_variables)
  set(${variable} own)
endforeach()

if(GIT_URL)
  include(FetchContent)
  FetchContent_Declare(verbline GIT_REPOSITORY ${GIT_URL} GIT_TAG main)
  FetchContent_MakeAvailable(verbline)
elseif(FOLDER)
  add_subdirectory(${FOLDER} verbline)
else()
  # Any later release must do.
  find_package(verbline 0.0.1 REQUIRED)
endif()

foreach(variable IN LISTS own_variables)
  if(NOT ${variable} STREQUAL own OR DEFINED CACHE{${variable}})
    message(FATAL_ERROR "Verbline has set ${variable}")
  endif()
endforeach()
if(CMAKE_BUILD_TYPE)
  message(FATAL_ERROR "Verbline has chosen a build type")
endif()

add_library(objects OBJECT consumer.cpp)
target_link_libraries(objects PUBLIC verbline::verbline)
add_executable(consumer)
target_link_libraries(consumer PRIVATE objects)

# Every object of the static library must be fit for a module, without being asked to be.
get_target_property(type verbline::verbline TYPE)
if(type STREQUAL STATIC_LIBRARY)
  set_target_properties(objects PROPERTIES POSITION_INDEPENDENT_CODE ON)
  add_library(plugin MODULE $<TARGET_OBJECTS:objects>)
  target_link_libraries(plugin PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,verbline::verbline>)
  target_link_options(plugin PRIVATE LINKER:--no-undefined)
  add_executable(loader loader.cpp)
  target_link_libraries(loader PRIVATE ${CMAKE_DL_LIBS})
endif()
