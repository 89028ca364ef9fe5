# Makes builds quicker. The presets include this, since a preset cannot itself ask which programs
# are installed.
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

# g++ then collects no garbage below 1 GiB. clang-tidy, which reads the flags of the preset debug,
# refuses the option.
if(NOT DEFINED CMAKE_UNITY_BUILD OR CMAKE_UNITY_BUILD)
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=1048576>)
endif()
