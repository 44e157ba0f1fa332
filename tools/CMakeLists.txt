find_package(CLI11 REQUIRED GLOBAL)
find_package(nlohmann_json REQUIRED)

# What the benchmarks in bench/ share with the command line.
add_library(f8c_cli STATIC f8c/Step.cpp f8c/TensorSource.cpp)
target_link_libraries(f8c_cli PUBLIC f8c::compiler f8c::runtime f8c_options CLI11::CLI11 fmt::fmt)

add_executable(f8c
  f8c/Account.cpp f8c/BenchCast.cpp f8c/BenchModel.cpp f8c/Collectives.cpp f8c/Compile.cpp
  f8c/Devices.cpp f8c/Explain.cpp f8c/Main.cpp f8c/Ranks.cpp f8c/Run.cpp f8c/Shares.cpp)
target_link_libraries(f8c PRIVATE
  f8c_cli nlohmann_json::nlohmann_json $<TARGET_NAME_IF_EXISTS:f8c::mpi>)

add_executable(f8c-opt f8c-opt/Main.cpp)
target_link_libraries(f8c-opt PRIVATE f8c::compiler f8c_dialects)
