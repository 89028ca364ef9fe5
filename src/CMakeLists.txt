file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
file(GLOB_RECURSE dropin_sources CONFIGURE_DEPENDS dropin/*.cpp)
list(REMOVE_ITEM sources ${dropin_sources})
file(GLOB_RECURSE verbs_sources CONFIGURE_DEPENDS ib/*.cpp qp/hw/*.cpp transport/verbs/*.cpp)
# The choice of a port and the provider need no rdma-core.
list(FILTER verbs_sources EXCLUDE REGEX "/(port|provider)\\.cpp$")
list(REMOVE_ITEM sources ${verbs_sources})
list(FILTER verbs_sources EXCLUDE REGEX "/absent\\.cpp$")
file(GLOB ucx_sources CONFIGURE_DEPENDS ucx/*.cpp)
# The listener and the other entry points need no header of UCX.
list(FILTER ucx_sources EXCLUDE REGEX "/peers\\.cpp$")
list(REMOVE_ITEM sources ${ucx_sources})
list(FILTER ucx_sources EXCLUDE REGEX "/absent\\.cpp$")

function(verbline_library target)
  add_library(${target} ${ARGN})
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target}
    PUBLIC Threads::Threads
    PRIVATE fmt::fmt PkgConfig::verbline_gcrypt PkgConfig::verbline_isal PkgConfig::verbline_ssl)
  # Packing the pointers of a list's links into vectors only lengthens the small-message path.
  target_compile_options(${target} PRIVATE -fno-tree-slp-vectorize)
  verbline_warnings(${target})
  # The object libraries follow the library, even if a parent project sets its property later.
  # Without the second flag, g++ inlines no function that a shared object exports.
  set(is_pic $<BOOL:$<TARGET_PROPERTY:verbline,POSITION_INDEPENDENT_CODE>>)
  target_compile_options(${target} PRIVATE "$<${is_pic}:-fPIC;-fno-semantic-interposition>")
endfunction()

verbline_library(verbline ${sources})
add_library(verbline::verbline ALIAS verbline)
target_link_libraries(verbline PRIVATE ${CMAKE_DL_LIBS})
# The headers inline internals, so each minor release has an ABI of its own.
set_target_properties(verbline PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
if(BUILD_SHARED_LIBS)
  # Calls within the library skip the procedure linkage table.
  target_link_options(verbline PRIVATE LINKER:-Bsymbolic-functions)
endif()
verbline_precompile(verbline <fmt/format.h>)
# A unity build joins the sources of one folder and no others, since layers reuse names.
set_target_properties(verbline PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(RELATIVE_PATH folder OUTPUT_VARIABLE group)
  string(REPLACE / _ group ${group})
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()
# g++ stops inlining in a large unit, which the paths of small messages cannot afford.
if(CMAKE_BUILD_TYPE STREQUAL Release)
  set_source_files_properties(transport/shm/shm_link.cpp endpoint/rma/rma_fast_path.cpp
    endpoint/am/am_receive.cpp endpoint/am/am_queues.cpp endpoint/message/message_receiver.cpp
    endpoint/am/am_receiver.cpp endpoint/message/message_sender.cpp endpoint/tag/tag_receive.cpp
    PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()
# A mapped access reads a thread-local variable. With TLS descriptors, position-independent code
# saves no registers for that. Before 2.40, glibc may then change vector registers, so only these
# files use them: neither has a value in such a register at that point.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set_source_files_properties(endpoint/rma/rma_fast_path.cpp transport/mapped_key.cpp PROPERTIES
    COMPILE_OPTIONS -mtls-dialect=gnu2 SKIP_PRECOMPILE_HEADERS ON)
endif()
set_source_files_properties(api/context.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
  COMPILE_DEFINITIONS VERBLINE_VERSION="${PROJECT_VERSION}")
# After fmt's header, g++ 12 has __OPTIMIZE__ defined even at -O0, where the intrinsics then fail.
set_source_files_properties(offload/crc64.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
  SKIP_UNITY_BUILD_INCLUSION ON)

# The library takes either the verbs back end or its replacement. The other sources are compiled in
# the same way in both cases.
verbline_library(verbline_without_verbs OBJECT EXCLUDE_FROM_ALL
  ib/absent.cpp qp/hw/absent.cpp transport/verbs/absent.cpp)
if(VERBLINE_VERBS)
  verbline_library(verbline_verbs OBJECT ${verbs_sources})
  verbline_precompile(verbline_verbs <fmt/format.h>)
  # Only the headers: the libraries of rdma-core are loaded at run time.
  target_include_directories(verbline_verbs SYSTEM PRIVATE ${verbline_rdma_INCLUDE_DIRS})
  target_sources(verbline PRIVATE $<TARGET_OBJECTS:verbline_verbs>)
else()
  target_sources(verbline PRIVATE $<TARGET_OBJECTS:verbline_without_verbs>)
endif()

# The same goes for the UCX component.
verbline_library(verbline_without_ucx OBJECT EXCLUDE_FROM_ALL ucx/absent.cpp)
if(VERBLINE_UCX)
  verbline_library(verbline_ucx OBJECT ${ucx_sources})
  target_include_directories(verbline_ucx SYSTEM PRIVATE ${VERBLINE_UCX_INCLUDE_DIR})
  target_sources(verbline PRIVATE $<TARGET_OBJECTS:verbline_ucx>)
else()
  target_sources(verbline PRIVATE $<TARGET_OBJECTS:verbline_without_ucx>)
endif()
