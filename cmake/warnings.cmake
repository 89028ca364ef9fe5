# Applies the project's warnings to one of its own targets.
function(verbline_warnings target)
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wsign-conversion -Wnon-virtual-dtor
    -Wold-style-cast -Woverloaded-virtual -Wimplicit-fallthrough
    $<$<BOOL:${VERBLINE_WERROR}>:-Werror>)
  if(CMAKE_UNITY_BUILD)
    # One source's names would shadow another's, and g++ takes each source for a header.
    target_compile_options(${target} PRIVATE -Wno-shadow
      "$<$<CXX_COMPILER_ID:GNU>:-Wshadow=local;-Wno-subobject-linkage>")
  endif()
endfunction()
