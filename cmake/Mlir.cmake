find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT LLVM_VERSION_MAJOR MATCHES "^2[12]$")
  message(FATAL_ERROR "f8c's compiler needs MLIR 21 or 22, but ${MLIR_DIR} has ${LLVM_VERSION}. Set "
    "MLIR_DIR, or build in the environment of environment.yml, as docs/install.md describes.")
endif()

add_library(f8c_mlir INTERFACE)
target_include_directories(f8c_mlir SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
# They are linked statically, because loading the shared ones takes longer than a cached compile. A
# distribution's static MLIR still names the shared LLVM.
foreach(library IN LISTS MLIR_EXPORTED_TARGETS)
  get_property(needs TARGET ${library} PROPERTY INTERFACE_LINK_LIBRARIES)
  list(TRANSFORM needs REPLACE ^LLVM$ LLVMSupport)
  set_property(TARGET ${library} PROPERTY INTERFACE_LINK_LIBRARIES ${needs})
endforeach()
target_link_libraries(f8c_mlir INTERFACE
  MLIRArithDialect MLIRFuncDialect MLIRMathDialect MLIROptLib MLIRTransforms LLVMRemarks)
target_link_options(f8c_mlir INTERFACE LINKER:--gc-sections,--as-needed)
# A compile spends its time inside MLIR and LLVM, so optimizing their callers only slows the build.
target_compile_options(f8c_mlir INTERFACE $<$<CONFIG:Release>:-O1>)
# GCC reports these inside MLIR's own templates and generated code, after inlining.
target_compile_options(f8c_mlir INTERFACE
  $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-stringop-overread -Wno-array-bounds
  -Wno-dangling-reference>)

# Runs mlir-tblgen on SOURCE once for each pair of SUFFIX and FLAGS that follows, and writes
# <SOURCE without .td><SUFFIX> to the build tree before TARGET compiles.
function(f8c_tablegen target source)
  cmake_path(REMOVE_EXTENSION source OUTPUT_VARIABLE stem)
  string(MAKE_C_IDENTIFIER ${stem} name)
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  set(outputs "")
  while(ARGN)
    list(POP_FRONT ARGN suffix flags)
    separate_arguments(flags)
    set(output ${CMAKE_CURRENT_BINARY_DIR}/${stem}${suffix})
    cmake_path(GET output PARENT_PATH folder)
    file(MAKE_DIRECTORY ${folder})
    add_custom_command(OUTPUT ${output}
      COMMAND mlir-tblgen ${flags} ${includes} -I${PROJECT_SOURCE_DIR} --write-if-changed
              ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${output} -d ${output}.d
      DEPENDS ${source} DEPFILE ${output}.d)
    list(APPEND outputs ${output})
  endwhile()
  add_custom_target(f8c_generate_${name} DEPENDS ${outputs})
  add_dependencies(${target} f8c_generate_${name})
  add_dependencies(f8c_generated f8c_generate_${name})
endfunction()
