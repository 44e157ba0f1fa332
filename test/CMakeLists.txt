find_package(GTest REQUIRED)
find_program(F8C_LIT lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
include(GoogleTest)

# Every test program links it.
add_library(f8c_strict_filter OBJECT support/StrictFilter.cpp)
target_link_libraries(f8c_strict_filter PRIVATE f8c_options fmt::fmt GTest::gtest)

add_library(f8c_test_support STATIC
  support/Blocks.cpp support/Checkpointing.cpp support/LinearReference.cpp support/Model.cpp
  support/RandomGraph.cpp support/Reference.cpp support/Trainer.cpp support/WatchedDevice.cpp
  support/CheckedModel.cpp support/GemmBound.cpp support/Experts.cpp support/Rope.cpp)
target_link_libraries(f8c_test_support PUBLIC
  f8c_compiler f8c_runtime f8c_options fmt::fmt GTest::gmock_main)
target_link_libraries(f8c_test_support INTERFACE $<TARGET_OBJECTS:f8c_strict_filter>)
target_compile_options(f8c_test_support PUBLIC $<$<CONFIG:Release>:-O1>)
target_precompile_headers(f8c_test_support PUBLIC <gmock/gmock.h> <fmt/format.h> <filesystem> <random>)
f8c_unite(f8c_test_support support)

# Tests run side by side, so idle threads must sleep instead of spinning.
set(environment F8C_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache OMP_WAIT_POLICY=passive)
# Python compiles each of PyTorch's modules once, even where the caller has turned bytecode off.
list(APPEND environment PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX=${PROJECT_BINARY_DIR}/pycache)
# The suites find their data from here.
set(in_test_folder WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})

function(f8c_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE f8c_test_support)
  set_property(TARGET ${name} PROPERTY CROSSCOMPILING_EMULATOR env ${environment} F8C_TEST_DEVICE=cpu)
endfunction()

# The same on every device.
f8c_test_program(f8c-conformance
  conformance/ArtifactTest.cpp conformance/BlockCastTest.cpp conformance/BroadcastTest.cpp
  conformance/BudgetTest.cpp conformance/CastTest.cpp conformance/CheckpointTest.cpp
  conformance/CopyTest.cpp conformance/DelayedTest.cpp conformance/ElementwiseTest.cpp
  conformance/FunctionTest.cpp conformance/FusionTest.cpp conformance/GraphTest.cpp
  conformance/LayerTest.cpp conformance/LinearTest.cpp conformance/NormTest.cpp
  conformance/OnePassTest.cpp conformance/RecipeTest.cpp conformance/ReportTest.cpp
  conformance/ReserveTest.cpp conformance/SplitTest.cpp conformance/StateFileTest.cpp
  conformance/TilingTest.cpp conformance/TraceTest.cpp conformance/TwoDevicesTest.cpp
  conformance/ViewsTest.cpp conformance/AllocatorTest.cpp conformance/KeptCastsTest.cpp
  conformance/OverflowTest.cpp conformance/ThreadsTest.cpp conformance/WideGradientTest.cpp
  conformance/StatelessTest.cpp conformance/LargeTest.cpp conformance/TapeTest.cpp
  conformance/CasterTest.cpp conformance/FunctionBudgetTest.cpp
  conformance/LossTest.cpp conformance/ReshapeTest.cpp
  conformance/GradientNormTest.cpp conformance/SafetensorsApiTest.cpp
  conformance/GivenAmaxTest.cpp conformance/StoredOperandTest.cpp
  conformance/GroupedLinearTest.cpp conformance/RoutingTest.cpp
  conformance/TiedWeightsTest.cpp conformance/WeightCastsTest.cpp)

f8c_test_program(f8c-tests
  unit/DequantizeTest.cpp unit/HeadFloorTest.cpp unit/SafetensorsSetTest.cpp
  unit/CacheTest.cpp unit/FilesTest.cpp unit/FloorTest.cpp unit/FormatsTest.cpp unit/TextTest.cpp
  unit/ModelBuilderTest.cpp unit/SafetensorsTest.cpp unit/ScaleModeTest.cpp unit/ScheduleTest.cpp
  unit/GemmBoundTest.cpp unit/OverlapTest.cpp unit/ScaleLayoutTest.cpp)
set_target_properties(f8c-conformance f8c-tests PROPERTIES
  UNITY_BUILD ${F8C_UNITY} UNITY_BUILD_BATCH_SIZE 10)
# These files' local names would clash with those of others in a unity batch.
set_source_files_properties(
  conformance/FunctionTest.cpp conformance/FunctionBudgetTest.cpp conformance/LinearTest.cpp
  conformance/LossTest.cpp conformance/NormTest.cpp conformance/OnePassTest.cpp
  conformance/StateFileTest.cpp conformance/StoredOperandTest.cpp conformance/TilingTest.cpp
  unit/HeadFloorTest.cpp unit/ScheduleTest.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
gtest_discover_tests(f8c-tests DISCOVERY_MODE PRE_TEST TEST_FILTER -*SuiteKernels*)

add_test(NAME empty-filter-fails COMMAND sh -c
  "! $0 --gtest_filter=Formats.*:NoSuch.* && ! $0 --gtest_filter=-* && $0 --gtest_filter=Formats.*"
  $<TARGET_FILE:f8c-tests>)

if(F8C_CPU)
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  gtest_discover_tests(f8c-conformance DISCOVERY_MODE PRE_TEST TEST_PREFIX cpu. NO_PRETTY_VALUES
    ${in_test_folder})
  target_sources(f8c-tests PRIVATE unit/AutotuneTest.cpp unit/CpuGemmTest.cpp unit/CpuTest.cpp
    unit/KillTest.cpp unit/TeamPolicyTest.cpp)
  target_link_libraries(f8c-tests PRIVATE f8c_cli f8c_dialects OpenMP::OpenMP_CXX)
  foreach(isa AVX2 AVX512_CORE)
    add_test(NAME CpuGemm.${isa}
      COMMAND env ${environment} DNNL_MAX_CPU_ISA=${isa} $<TARGET_FILE:f8c-tests> --gtest_filter=CpuGemm.*)
  endforeach()
  add_test(NAME cpu.memory-on-many-threads ${in_test_folder}
    COMMAND env ${environment} F8C_TEST_DEVICE=cpu OMP_NUM_THREADS=4 $<TARGET_FILE:f8c-conformance>
            --gtest_filter=Budget.*:Reserve* --gtest_brief=1)
endif()

add_subdirectory(fuzz EXCLUDE_FROM_ALL)

# For clang-tidy alone. scripts/check-install builds these against an installed f8c.
if(F8C_MPI)
  add_library(f8c_install_users OBJECT EXCLUDE_FROM_ALL
    install/Loader.cpp install/Ranks.cpp install/Trainer.cpp)
  target_link_libraries(f8c_install_users PRIVATE f8c_mpi f8c_options)
endif()

set(libraries $<TARGET_FILE:f8c_lib>)
foreach(name IN LISTS F8C_LIBRARIES)
  list(APPEND libraries $<TARGET_FILE:f8c::${name}> $<TARGET_FILE:f8c_${name}>)
endforeach()
add_test(NAME layers
  COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/support/check_layers.py ${PROJECT_SOURCE_DIR})
add_test(NAME exports COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/install/check_exports.py
  ${PROJECT_SOURCE_DIR}/include/f8c ${libraries})

set(lit_suites compiler dialects docs tools)
if(F8C_CUDA)
  file(GLOB_RECURSE device_headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
    ${PROJECT_SOURCE_DIR}/compiler/*.cuh ${PROJECT_SOURCE_DIR}/lib/*.cuh
    ${PROJECT_SOURCE_DIR}/runtime/*.cuh)
  f8c_embed(unit/DeviceHeaders.inc ${device_headers})
  f8c_embed(support/Numerics.inc lib/cuda/device/Numerics.cuh)
  add_subdirectory(fake-cuda)
  include(cuda/Suites.cmake)
  add_subdirectory(gpu-check)
endif()

if(F8C_MPI)
  include(ranks/Suites.cmake)
endif()

if(F8C_PYTHON AND F8C_CPU)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  add_test(NAME python WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    COMMAND env ${environment} PYTHONPATH=${PROJECT_BINARY_DIR}/python
            TORCHINDUCTOR_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/inductor
            ${Python_EXECUTABLE} -m pytest -q)
  set_tests_properties(python PROPERTIES
    COST 200 ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${PROJECT_BINARY_DIR}/bin)

  add_executable(reshard llama/Reshard.cpp)
  target_link_libraries(reshard PRIVATE f8c::runtime f8c_options)
  add_test(NAME llama-trainer WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    COMMAND env ${environment} F8C_BUILD=${PROJECT_BINARY_DIR}
            F8C_MPIRUN=$<$<BOOL:${F8C_MPI}>:${MPIEXEC_EXECUTABLE}>
            ${Python_EXECUTABLE} -m pytest -q test/llama)
endif()

foreach(suite IN LISTS lit_suites)
  add_test(NAME lit.${suite}
    COMMAND env ${environment} ${F8C_LIT} -sv ${CMAKE_CURRENT_SOURCE_DIR}/${suite}
            -Dbuild=${PROJECT_BINARY_DIR} -Dllvm_tools=${LLVM_TOOLS_BINARY_DIR}
            -Dcpu=$<BOOL:${F8C_CPU}> -Dcuda=$<BOOL:${F8C_CUDA}> -Dmpirun=$<$<BOOL:${F8C_MPI}>:${MPIEXEC_EXECUTABLE}>
            -Dstub=${CUDA_cuda_driver_LIBRARY})
endforeach()
