find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

add_executable(train-mlp TrainMlp.cpp)
target_link_libraries(train-mlp PRIVATE
  f8c::compiler f8c::runtime f8c_options CLI11::CLI11 fmt::fmt ZLIB::ZLIB)
target_compile_definitions(train-mlp PRIVATE MLP_MODEL="${CMAKE_CURRENT_SOURCE_DIR}/mlp.mlir")
# Lets the optimizer's square roots run as vector code.
target_compile_options(train-mlp PRIVATE -fno-math-errno)

add_executable(train-llama llama/Checkpoint.cpp llama/Config.cpp llama/Corpus.cpp llama/Model.cpp
  llama/Modules.cpp llama/Settings.cpp llama/StateV1.cpp llama/TrainLlama.cpp llama/Weights.cpp)
target_link_libraries(train-llama PRIVATE
  f8c::compiler f8c_options CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
f8c_unite(train-llama llama)
f8c_embed(llama/Kernels.inc examples/llama/kernels/Entries.cuh)
# The CPU's kernels are plain loops, which these let the compiler vectorize.
target_compile_options(train-llama PRIVATE
  -march=x86-64-v3 -fno-math-errno -fno-trapping-math -fopenmp-simd)
if(F8C_CPU)
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  target_link_libraries(train-llama PRIVATE OpenMP::OpenMP_CXX)
endif()

if(F8C_MPI)
  foreach(trainer train-mlp train-llama)
    target_link_libraries(${trainer} PRIVATE f8c::mpi)
    target_compile_definitions(${trainer} PRIVATE WITH_MPI)
  endforeach()
endif()
