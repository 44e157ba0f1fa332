# libFuzzer targets, which need clang. Only scripts/fuzz builds them; other trees have them for
# clang-tidy. They compile only the folders that they reach.
function(f8c_fuzzed name)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/)
  add_library(${name} STATIC ${ARGN})
  add_dependencies(${name} f8c_generated)
  set_property(TARGET ${name} PROPERTY EXPORT_COMPILE_COMMANDS OFF)
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${name} PUBLIC f8c_options fmt::fmt ${F8C_XXHASH})
endfunction()

function(f8c_fuzzer name source)
  add_executable(fuzz-${name} Entry.cpp ${source})
  target_link_libraries(fuzz-${name} PRIVATE ${ARGN})
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
endfunction()

f8c_fuzzed(f8c_fuzzed_files
  lib/support/Files.cpp lib/support/Nesting.cpp lib/support/Shape.cpp lib/numerics/Formats.cpp
  lib/io/Safetensors.cpp lib/io/StateFile.cpp)
f8c_fuzzer(safetensors SafetensorsFuzzer.cpp f8c_fuzzed_files)
f8c_fuzzer(state StateFuzzer.cpp f8c_fuzzed_files)

file(GLOB planning RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS
  ${PROJECT_SOURCE_DIR}/lib/plan/*.cpp ${PROJECT_SOURCE_DIR}/lib/target/*.cpp
  ${PROJECT_SOURCE_DIR}/runtime/schedule/*.cpp)
f8c_fuzzed(f8c_fuzzed_plans ${planning} lib/io/Artifact.cpp lib/io/Module.cpp lib/io/StoredPlan.cpp)
f8c_fuzzer(artifact ArtifactFuzzer.cpp f8c_fuzzed_plans f8c_fuzzed_files)

file(GLOB reading RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS
  ${PROJECT_SOURCE_DIR}/dialects/*/*.cpp
  ${PROJECT_SOURCE_DIR}/compiler/support/*.cpp ${PROJECT_SOURCE_DIR}/compiler/input/*.cpp)
f8c_fuzzed(f8c_fuzzed_dialect ${reading})
target_link_libraries(f8c_fuzzed_dialect PUBLIC f8c_mlir)
f8c_fuzzer(recipe RecipeFuzzer.cpp f8c_fuzzed_dialect f8c_fuzzed_plans f8c_fuzzed_files)
