# The Debian package. `./dev package` makes it from the preset of that name.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_VENDOR "The Verbline project")
# dpkg wants an address, and the project has none.
set(CPACK_PACKAGE_CONTACT "${CPACK_PACKAGE_VENDOR} <verbline@verbline.invalid>")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
  "A C++20 coroutine library for messages, streams and one-sided operations over
shared memory, TCP, InfiniBand and RoCE. This package holds the library, its
headers, its files for CMake and pkg-config, and the verbline command.")

set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# dpkg-shlibdeps cannot see the rest. Asio is for one header, and rdma-core and UCX are loaded at
# run time. ibverbs-providers holds libmlx5.
if(VERBLINE_VERBS)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS
    "libibverbs1 (>= 44), librdmacm1 (>= 44), ibverbs-providers (>= 44)")
endif()
set(CPACK_DEBIAN_PACKAGE_SUGGESTS libasio-dev)
if(VERBLINE_UCX)
  string(APPEND CPACK_DEBIAN_PACKAGE_SUGGESTS ", libucx0 (>= 1.13)")
endif()

if(BUILD_SHARED_LIBS)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  # Debian runs ldconfig by a trigger. The empty scripts stand in for CPack's, which call it.
  set(control ${PROJECT_BINARY_DIR}/debian)
  file(WRITE ${control}/triggers "activate-noawait ldconfig\n")
  file(WRITE ${control}/postinst "#!/bin/sh\n")
  file(WRITE ${control}/postrm "#!/bin/sh\n")
  set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${control}/triggers ${control}/postinst ${control}/postrm)
  set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
endif()

include(CPack)
