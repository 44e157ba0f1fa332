# The libraries that users link. They are shared, so that LLVM, fmt and f8c's insides stay hidden.
# Tools and tests need the insides, and link the static libraries instead.

# Makes f8c::NAME from the objects of the given static libraries. It exports what NAME.map lists.
function(f8c_public_library name)
  set(target f8c_public_${name})
  add_library(${target} SHARED)
  add_library(f8c::${name} ALIAS ${target})
  foreach(part IN LISTS ARGN)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${part}>)
  endforeach()
  target_include_directories(${target} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_compile_features(${target} INTERFACE cxx_std_20)

  set(exports ${PROJECT_BINARY_DIR}/exports/${name}.map)
  configure_file(cmake/exports/${name}.map ${exports} @ONLY)
  target_link_options(${target} PRIVATE
    LINKER:--version-script=${exports} LINKER:--gc-sections,--as-needed)
  # A minor release may add to the option structs, which changes the ABI.
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME f8c_${name} EXPORT_NAME ${name} LINK_DEPENDS ${exports}
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  if(NOT name STREQUAL runtime)
    target_link_libraries(${target} PUBLIC f8c::runtime)
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN)
  endif()
  # For what they depend on. They come after f8c::runtime, so that nothing it exports is copied.
  target_link_libraries(${target} PRIVATE ${ARGN})
  set(F8C_LIBRARIES ${F8C_LIBRARIES} ${name} PARENT_SCOPE)
endfunction()

set(F8C_LIBRARIES "")
f8c_public_library(runtime f8c_runtime f8c_lib)
if(F8C_COMPILER)
  f8c_public_library(compiler f8c_compiler)
endif()
if(F8C_MPI)
  f8c_public_library(mpi f8c_mpi)
  target_link_libraries(f8c_public_mpi PUBLIC MPI::MPI_CXX)
endif()
