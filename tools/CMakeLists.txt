find_package(CLI11 REQUIRED GLOBAL)
find_package(nlohmann_json REQUIRED)

# What the tests and the benchmarks in bench/ share with the command line.
add_library(f8c_cli STATIC
  f8c/support/TensorSource.cpp f8c/support/TrainingStep.cpp
  f8c/bench/Autotune.cpp f8c/bench/Plot.cpp f8c/bench/RandomGemm.cpp f8c/bench/Results.cpp
  f8c/bench/Timer.cpp)
target_link_libraries(f8c_cli PUBLIC f8c_compiler f8c_runtime f8c_options CLI11::CLI11 fmt::fmt
  PRIVATE f8c_mlir nlohmann_json::nlohmann_json)
f8c_unite(f8c_cli f8c/support f8c/bench)

# The whole command line but `main`, so that the Python package can hold it too.
add_library(f8c_commands OBJECT
  f8c/CommandLine.cpp f8c/Compile.cpp f8c/Devices.cpp f8c/Explain.cpp
  f8c/FileSource.cpp f8c/Run.cpp f8c/ShardedTensorSource.cpp
  f8c/support/Flags.cpp f8c/support/ModelFile.cpp
  f8c/bench/BenchCast.cpp f8c/bench/BenchGemm.cpp f8c/bench/BenchModel.cpp f8c/bench/Profile.cpp
  f8c/bench/StockModels.cpp f8c/bench/TimingCommands.cpp)
target_link_libraries(f8c_commands PUBLIC f8c_cli PRIVATE f8c_mlir nlohmann_json::nlohmann_json)
f8c_unite(f8c_commands f8c f8c/bench)
# These only wait for the device, so optimizing them more would just slow the build.
target_compile_options(f8c_commands PRIVATE $<$<CONFIG:Release>:-O1>)

add_library(f8c_ranks_relay OBJECT f8c/RanksRelay.cpp)
target_link_libraries(f8c_ranks_relay PRIVATE f8c_cli)

if(NOT F8C_TOOLS)
  return()
endif()

add_executable(f8c f8c/Main.cpp)
target_link_libraries(f8c PRIVATE f8c_commands f8c_ranks_relay)
if(F8C_MPI)
  add_executable(f8c-mpi f8c/Main.cpp f8c/RanksMpi.cpp)
  target_link_libraries(f8c-mpi PRIVATE f8c_commands f8c_mpi)
  add_dependencies(f8c f8c-mpi)
endif()

add_executable(f8c-opt f8c-opt/Main.cpp)
target_link_libraries(f8c-opt PRIVATE f8c_compiler f8c_dialects)

add_executable(f8c-lsp-server f8c-lsp-server/Main.cpp)
target_link_libraries(f8c-lsp-server PRIVATE f8c_dialects MLIRLspServerLib
  $<TARGET_NAME_IF_EXISTS:LLVMSupportLSP>)
