find_package(GTest REQUIRED)
find_program(F8C_LIT lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
include(GoogleTest)

add_executable(f8c-tests
  support/Model.cpp support/RandomGraph.cpp support/Reference.cpp support/WatchedDevice.cpp
  unit/ArtifactTest.cpp unit/CacheTest.cpp unit/CastTest.cpp unit/DelayedTest.cpp
  unit/ElementwiseTest.cpp unit/FilesTest.cpp unit/FormatsTest.cpp unit/FusionTest.cpp
  unit/LayerTest.cpp unit/LinearTest.cpp unit/SafetensorsTest.cpp unit/StateFileTest.cpp
  unit/ViewsTest.cpp)
target_link_libraries(f8c-tests PRIVATE
  f8c::compiler f8c::runtime f8c_options fmt::fmt GTest::gmock_main)
target_compile_definitions(f8c-tests PRIVATE TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_compile_options(f8c-tests PRIVATE $<$<CONFIG:Release>:-O1>)
target_precompile_headers(f8c-tests PRIVATE <gmock/gmock.h> <fmt/format.h> <filesystem> <random>)
if(F8C_CPU)
  target_sources(f8c-tests PRIVATE unit/CpuTest.cpp)
  target_link_libraries(f8c-tests PRIVATE f8c_dialects OpenMP::OpenMP_CXX)
endif()
if(F8C_CUDA)
  target_sources(f8c-tests PRIVATE unit/CudaTest.cpp)
  target_link_libraries(f8c-tests PRIVATE CUDA::toolkit)
endif()

# Tests run side by side, so idle threads must sleep instead of spinning.
set(environment F8C_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache OMP_WAIT_POLICY=passive)
set_property(TARGET f8c-tests PROPERTY CROSSCOMPILING_EMULATOR env ${environment})
gtest_discover_tests(f8c-tests DISCOVERY_MODE PRE_TEST)

foreach(suite compiler dialects tools)
  add_test(NAME lit.${suite}
    COMMAND env ${environment} ${F8C_LIT} -sv ${CMAKE_CURRENT_SOURCE_DIR}/${suite}
            -Dbuild=${PROJECT_BINARY_DIR} -Dllvm_tools=${LLVM_TOOLS_BINARY_DIR}
            -Dcpu=$<BOOL:${F8C_CPU}> -Dcuda=$<BOOL:${F8C_CUDA}>)
endforeach()
