# What `cmake --install` and `cpack` give. Each library is an install component, and so are the
# tools.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/f8c)

# Builds just what is installed.
add_custom_target(f8c_installed)

foreach(name IN LISTS F8C_LIBRARIES)
  add_dependencies(f8c_installed f8c_public_${name})
  install(TARGETS f8c_public_${name} EXPORT f8c-${name} COMPONENT ${name}
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT f8c-${name} NAMESPACE f8c:: DESTINATION ${package} FILE ${name}.cmake
    COMPONENT ${name})
endforeach()
install(DIRECTORY include/f8c TYPE INCLUDE COMPONENT runtime)

write_basic_package_version_file(f8cConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/f8cConfig.cmake ${PROJECT_BINARY_DIR}/f8cConfigVersion.cmake
  DESTINATION ${package} COMPONENT runtime)

if(F8C_TOOLS)
  set(tools f8c f8c-opt f8c-lsp-server)
  if(F8C_MPI)
    list(APPEND tools f8c-mpi)
  endif()
  add_dependencies(f8c_installed ${tools})
  install(TARGETS ${tools} COMPONENT tools)
  install(DIRECTORY examples/ DESTINATION ${CMAKE_INSTALL_DATADIR}/f8c/examples COMPONENT tools
    FILES_MATCHING PATTERN *.mlir)
endif()

if(PROJECT_IS_TOP_LEVEL)
  # scripts/package writes the notices of the libraries that the programs hold.
  install(FILES ${PROJECT_BINARY_DIR}/copyright DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/f8c
    COMPONENT runtime OPTIONAL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_PACKAGE_CONTACT "The f8c project")
  set(CPACK_PACKAGE_DESCRIPTION
    "The f8c command, f8c-opt, the language server, and the C++ headers and libraries.")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION devel)
  set(CPACK_DEBIAN_COMPRESSION_TYPE zstd)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  # This also has the package run ldconfig.
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
  if(F8C_MPI)
    set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libopenmpi-dev, openmpi-bin")
  endif()
  include(CPack)
endif()
