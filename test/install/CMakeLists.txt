# A user's project, which scripts/check-install builds beside those in docs/install.md.
cmake_minimum_required(VERSION 3.25)
project(user CXX)
find_package(f8c ${VERSION} REQUIRED ${COMPONENTS})

add_executable(loader Loader.cpp)
target_link_libraries(loader PRIVATE f8c::runtime)
add_executable(ranks Ranks.cpp)
target_link_libraries(ranks PRIVATE f8c::mpi)
