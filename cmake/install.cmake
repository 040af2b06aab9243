# What `make install` copies. The files for pkg-config and CMake hold wherever the tree is moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS dunlin_shared EXPORT dunlin INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/dunlin.h TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/dunlin)
install(EXPORT dunlin NAMESPACE dunlin:: FILE dunlin-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(dunlin-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/dunlin-config-version.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH from_pc_to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(packaging/dunlin.pc.in dunlin.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/dunlin.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(FILES README.md SECURITY.md CONTRIBUTING.md LICENSE TYPE DOC)
install(DIRECTORY docs examples TYPE DOC PATTERN __pycache__ EXCLUDE)

if(NOT DUNLIN_COMMAND)
  return()
endif()
install(TARGETS dunlin)

# These come from the command itself, so it must be able to run here.
if(CMAKE_CROSSCOMPILING OR DUNLIN_SANITIZE)
  return()
endif()
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(TARGET dunlin POST_BUILD WORKING_DIRECTORY ${generated}
                   COMMAND dunlin --generate man > dunlin.1
                   COMMAND gzip -9nf dunlin.1
                   COMMAND dunlin --generate bash > dunlin
                   COMMAND dunlin --generate zsh > _dunlin)
install(FILES ${generated}/dunlin.1.gz DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${generated}/dunlin DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
# Debian's zsh looks in the usual folder only under /usr/local.
if(CMAKE_INSTALL_PREFIX STREQUAL /usr AND EXISTS /etc/debian_version)
  install(FILES ${generated}/_dunlin DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions)
else()
  install(FILES ${generated}/_dunlin DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
endif()
