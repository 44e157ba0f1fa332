find_package(nlohmann_json REQUIRED)
find_package(FlatBuffers REQUIRED)
find_program(F8C_FLATC flatc REQUIRED)
find_library(F8C_XXHASH xxhash REQUIRED)

add_custom_command(OUTPUT io/Artifact_generated.h
  COMMAND ${F8C_FLATC} --cpp --cpp-std c++17 --gen-object-api -o io
          ${CMAKE_CURRENT_SOURCE_DIR}/io/Artifact.fbs
  DEPENDS io/Artifact.fbs)
add_custom_target(f8c_generate_schema DEPENDS io/Artifact_generated.h)
add_dependencies(f8c_generated f8c_generate_schema)

add_library(f8c_lib STATIC
  support/Cache.cpp support/Files.cpp support/Nesting.cpp support/Shape.cpp
  support/SharedLibrary.cpp
  numerics/Formats.cpp
  target/GemmMethod.cpp target/TargetInfo.cpp
  plan/Buffer.cpp plan/ChunkLoop.cpp plan/Cost.cpp plan/GemmRoute.cpp plan/Plan.cpp plan/Step.cpp
  plan/StepReport.cpp plan/StoredInputs.cpp plan/Verify.cpp plan/WeightCasts.cpp
  io/Artifact.cpp io/Dequantize.cpp io/Module.cpp io/Safetensors.cpp io/SafetensorsSet.cpp
  io/SafetensorsFolder.cpp io/StateFile.cpp io/StoredPlan.cpp)
# io stays in separate objects: as one, it would make libf8c_compiler import private symbols.
f8c_unite(f8c_lib support target plan cuda)
add_dependencies(f8c_lib f8c_generate_schema)
target_include_directories(f8c_lib PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_compile_features(f8c_lib PUBLIC cxx_std_20)
target_link_libraries(f8c_lib PRIVATE
  f8c_options fmt::fmt nlohmann_json::nlohmann_json ${F8C_XXHASH} ${CMAKE_DL_LIBS}
  Threads::Threads)
# Lets the compiler turn the selects in the conversions into vector code; no value changes.
set_source_files_properties(numerics/Formats.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")

if(F8C_CUDA)
  target_sources(f8c_lib PRIVATE cuda/Libraries.cpp cuda/Nvrtc.cpp)
  target_link_libraries(f8c_lib PRIVATE CUDA::toolkit)
endif()
