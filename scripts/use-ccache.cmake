# The presets include this, since a preset cannot itself ask whether a program is installed.
find_program(VERBLINE_CCACHE ccache)
if(VERBLINE_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER env
    # Build folders with equal flags share their objects, as release and package do.
    CCACHE_BASEDIR=${CMAKE_BINARY_DIR}
    # A miss does not run the preprocessor a second time.
    CCACHE_DEPEND=1
    # ccache needs this for precompiled headers.
    CCACHE_SLOPPINESS=pch_defines,time_macros
    # Huge pages spare a compiler most of its page faults.
    GLIBC_TUNABLES=glibc.malloc.hugetlb=1
    ${VERBLINE_CCACHE})
  add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,Clang>:SHELL:-Xclang -fno-pch-timestamp>")
endif()
