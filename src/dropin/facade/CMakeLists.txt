# The libraries that `verbline run` preloads. They are loaded into every child process, so they
# depend on libc alone and are never built with a sanitizer.
#
# A facade has the soname and the symbols of one library of rdma-core. Each line of its list in
# symbols/ is "VERSION KIND FUNCTION...". The kind `own` means that a source in this folder defines
# the function. The other kinds say what the function returns when it fails: `zero` (also for null
# and false), `errno`, `minus_errno`, `minus_one` or `void`. Such a function is forwarded to the
# core if core_api.hpp names it, and otherwise fails with EOPNOTSUPP.

set(CMAKE_UNITY_BUILD OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

add_library(verbline_libc_only INTERFACE)
target_compile_features(verbline_libc_only INTERFACE cxx_std_20)
target_include_directories(verbline_libc_only INTERFACE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(verbline_libc_only SYSTEM INTERFACE ${verbline_rdma_INCLUDE_DIRS})
# Cancelling a thread unwinds through these libraries, which needs the unwind tables.
target_compile_options(verbline_libc_only INTERFACE
  -O2 -fno-exceptions -fno-rtti -fasynchronous-unwind-tables -fno-sanitize=all -fno-lto
  -U_FORTIFY_SOURCE -U_GLIBCXX_ASSERTIONS -D_GLIBCXX_NO_ASSERTIONS)
target_link_options(verbline_libc_only INTERFACE
  -nodefaultlibs -fno-sanitize=all LINKER:-z,defs LINKER:-z,nodelete LINKER:--as-needed)
target_link_libraries(verbline_libc_only INTERFACE ${CMAKE_DL_LIBS} c gcc)

add_library(verbline_core_loader OBJECT core_loader.cpp)
target_link_libraries(verbline_core_loader PRIVATE verbline_libc_only)
verbline_warnings(verbline_core_loader)

# Builds all the libraries of this folder.
add_custom_target(verbline_preloads)

function(verbline_preload target file_name)
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file_name} DEFINE_SYMBOL "")
  target_link_libraries(${target} PRIVATE verbline_libc_only)
  verbline_warnings(${target})
  add_dependencies(verbline_preloads ${target})
endfunction()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ../core_api.hpp)
file(READ ../core_api.hpp core_api)

# Adds the target verbline_NAME, from symbols/NAME.txt and the sources that follow the name.
function(verbline_facade name)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS symbols/${name}.txt)
  file(STRINGS symbols/${name}.txt lines REGEX "^[A-Z]")
  set(versions "")
  set(source "#include \"dropin/facade/refuse.hpp\"\n")
  if(ARGN)
    set(source "#include \"dropin/facade/forward.hpp\"\n")
  endif()
  foreach(line IN LISTS lines)
    string(REPLACE " " ";" functions "${line}")
    list(POP_FRONT functions version kind)
    list(APPEND versions ${version})
    foreach(function IN LISTS functions)
      string(APPEND in_${version} "  ${function};\n")
      if(core_api MATCHES " X\\(${function}\\)")
        string(APPEND source "VERBLINE_FORWARD(${function}, returns_${kind})\n")
      elseif(NOT kind STREQUAL "own")
        string(APPEND source "VERBLINE_REFUSE(${function}, returns_${kind})\n")
      endif()
    endforeach()
  endforeach()

  list(REMOVE_DUPLICATES versions)
  list(POP_FRONT versions first)
  set(script "${first} {\nglobal:\n${in_${first}}local:\n  *;\n};\n")
  foreach(version IN LISTS versions)
    string(APPEND script "${version} {\n${in_${version}}};\n")
  endforeach()

  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${name}_symbols)
  file(CONFIGURE OUTPUT ${generated}.cpp CONTENT "${source}")
  file(CONFIGURE OUTPUT ${generated}.map CONTENT "${script}")
  verbline_preload(verbline_${name} ${name} ${generated}.cpp ${ARGN})
  set_target_properties(verbline_${name} PROPERTIES SOVERSION 1 LINK_DEPENDS ${generated}.map)
  target_link_options(verbline_${name} PRIVATE "LINKER:--version-script=${generated}.map")
  set(facades ${facades} ${name} PARENT_SCOPE)
endfunction()

set(facades "")
set(core_loader $<TARGET_OBJECTS:verbline_core_loader>)
verbline_facade(ibverbs ibverbs.cpp regions.cpp conversions.cpp ${core_loader})
verbline_facade(mlx5 mlx5.cpp ${core_loader})
foreach(name efa mlx4 hns mana ionic)
  verbline_facade(${name})
endforeach()
set(VERBLINE_FACADES ${facades} CACHE INTERNAL "")

verbline_preload(verbline_shim verbline-shim
  cm_fds.cpp shim_core.cpp shim_fds.cpp shim_fork.cpp shim_paths.cpp ${core_loader})

verbline_preload(verbline_audit verbline-audit audit.cpp)
list(JOIN facades "\",\"" quoted_facades)
target_compile_definitions(verbline_audit PRIVATE "VERBLINE_FACADES=\"${quoted_facades}\"")
