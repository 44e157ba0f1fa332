# The extension f8c._native. The build tree gets the whole package, so that tests can import it.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
  ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir COMMAND_ERROR_IS_FATAL ANY
  OUTPUT_VARIABLE nanobind_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)
find_path(F8C_DLPACK_INCLUDE dlpack/dlpack.h REQUIRED)

# A wheel that is built with Python 3.12 or later uses the stable ABI, and so serves all of those.
nanobind_add_module(f8c_python STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE
  Caller.cpp Casters.cpp Compiler.cpp Launcher.cpp Native.cpp Report.cpp State.cpp Torch.cpp)
target_include_directories(f8c_python SYSTEM PRIVATE ${F8C_DLPACK_INCLUDE})
if(F8C_PYTHON_SHARED)
  target_link_libraries(f8c_python PRIVATE f8c::compiler f8c_options)
  # The package lies in python/f8c, beside lib.
  set_property(TARGET f8c_python APPEND PROPERTY INSTALL_RPATH $ORIGIN/../../lib)
else()
  # The command line needs the libraries' internals, so only this form of the extension has it.
  target_sources(f8c_python PRIVATE Command.cpp)
  set_source_files_properties(Native.cpp PROPERTIES COMPILE_DEFINITIONS WITH_COMMAND)
  target_link_libraries(f8c_python PRIVATE f8c_commands f8c_ranks_relay)
endif()
# PyTorch and Triton bring an LLVM of their own.
target_link_options(f8c_python PRIVATE LINKER:--gc-sections,--as-needed
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports/python.map)
set(package ${CMAKE_CURRENT_BINARY_DIR}/f8c)
set_target_properties(f8c_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
install(TARGETS f8c_python DESTINATION f8c COMPONENT python EXCLUDE_FROM_ALL)

# A link outlives a source that has been deleted, and the package reads all of its files.
file(GLOB_RECURSE links ${package}/*.py)
foreach(link IN LISTS links)
  if(NOT EXISTS ${link})
    file(REMOVE ${link})
  endif()
endforeach()
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} f8c/*.py)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${CMAKE_CURRENT_BINARY_DIR}/${source} SYMBOLIC)
endforeach()
