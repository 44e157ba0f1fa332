find_package(CLI11 REQUIRED)
find_package(ZLIB REQUIRED)

add_executable(train-mlp TrainMlp.cpp)
target_link_libraries(train-mlp PRIVATE
  f8c::compiler f8c::runtime f8c_options CLI11::CLI11 fmt::fmt ZLIB::ZLIB)
target_compile_definitions(train-mlp PRIVATE MLP_MODEL="${CMAKE_CURRENT_SOURCE_DIR}/mlp.mlir")
# Lets the optimizer's square roots run as vector code.
target_compile_options(train-mlp PRIVATE -fno-math-errno)
if(F8C_MPI)
  target_link_libraries(train-mlp PRIVATE f8c::mpi)
  target_compile_definitions(train-mlp PRIVATE WITH_MPI)
endif()

add_executable(train-llama llama/Attention.cpp llama/Checkpoint.cpp llama/Model.cpp
  llama/Modules.cpp llama/TrainLlama.cpp llama/Weights.cpp)
target_link_libraries(train-llama PRIVATE f8c::compiler f8c_options CLI11::CLI11 fmt::fmt)
f8c_unite(train-llama llama)
target_compile_options(train-llama PRIVATE -fno-math-errno)
