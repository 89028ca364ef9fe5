# The rules for `cmake --install`. Each installed file finds the others by a relative path, so the
# prefix can be chosen at install time and moved afterwards.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# Sets `result` to the way from one of GNUInstallDirs' folders to another.
function(verbline_path_between from to result)
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_${to} BASE_DIRECTORY ${CMAKE_INSTALL_FULL_${from}}
    OUTPUT_VARIABLE path)
  set(${result} ${path} PARENT_SCOPE)
endfunction()

install(TARGETS verbline EXPORT verbline INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/verbline TYPE INCLUDE FILES_MATCHING PATTERN *.hpp)

# CMAKE_INSTALL_DOCDIR would have the name of a parent project.
set(doc_folder ${CMAKE_INSTALL_DATAROOTDIR}/doc/verbline)
if(PROJECT_IS_TOP_LEVEL)
  set(doc_folder ${CMAKE_INSTALL_DOCDIR})
endif()
install(FILES README.md CHANGELOG.md DESTINATION ${doc_folder})
install(DIRECTORY docs examples DESTINATION ${doc_folder}
  FILES_MATCHING REGEX "\\.(md|svg|cpp|hpp)$")

include(cmake/install-command.cmake)
if(VERBLINE_BUILD_CLI AND BUILD_SHARED_LIBS)
  verbline_path_between(BINDIR LIBDIR bin_to_lib)
  set_property(TARGET verbline_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN/${bin_to_lib})
endif()

# CPack would list every soname in the package's shlibs file, and so tell dpkg that the package
# provides libibverbs.so.1. This shlibs file replaces CPack's, and lists only libverbline.
if(VERBLINE_RUN AND PROJECT_IS_TOP_LEVEL AND BUILD_SHARED_LIBS)
  get_target_property(soversion verbline SOVERSION)
  set(shlibs ${PROJECT_BINARY_DIR}/debian/shlibs)
  file(WRITE ${shlibs} "libverbline ${soversion} verbline (= ${PROJECT_VERSION})\n")
  set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_BINARY_DIR}/debian/own-shlibs.cmake)
  file(WRITE ${CPACK_PROJECT_CONFIG_FILE} "set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS OFF)\n"
    "list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA \"${shlibs}\")\n")
endif()

# What a program must link besides the library. A shared one brings its own.
set(is_static OFF)
set(pc_requires "")
set(pc_libraries -lverbline -pthread)
if(NOT BUILD_SHARED_LIBS)
  set(is_static ON)
  # Not Requires.private: that would take --static, which asks for static copies of these too.
  set(pc_requires fmt libgcrypt libisal openssl)
  if(CMAKE_DL_LIBS)
    list(APPEND pc_libraries -l${CMAKE_DL_LIBS})
  endif()
endif()

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/verbline)
install(EXPORT verbline NAMESPACE verbline:: FILE verbline-targets.cmake
  DESTINATION ${config_folder})
configure_file(cmake/verbline-config.cmake.in verbline-config.cmake @ONLY)
# A program's source works with every later release.
write_basic_package_version_file(verbline-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES
  ${PROJECT_BINARY_DIR}/verbline-config.cmake ${PROJECT_BINARY_DIR}/verbline-config-version.cmake
  DESTINATION ${config_folder})

list(JOIN pc_requires ", " pc_requires)
list(JOIN pc_libraries " " pc_libraries)
verbline_path_between(LIBDIR INCLUDEDIR lib_to_include)
configure_file(cmake/verbline.pc.in verbline.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/verbline.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
