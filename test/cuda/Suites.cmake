# The suites on the stand-ins, and then the real NVRTC on the kernels that they ran.

f8c_test_program(f8c-cuda-tests
  cuda/CaptureTest.cpp cuda/ExpertWorkTest.cpp cuda/ExplainedWorkTest.cpp cuda/FailureTest.cpp
  cuda/CudaModuleTest.cpp
  cuda/OwnCaptureTest.cpp cuda/RouteTest.cpp cuda/SteadyStepTest.cpp cuda/StreamTest.cpp)
target_link_libraries(f8c-cuda-tests PRIVATE fake_cuda CUDA::toolkit)
f8c_unite(f8c-cuda-tests cuda)
if(F8C_NCCL)
  target_sources(f8c-cuda-tests PRIVATE
    cuda/CollectiveGuardTest.cpp cuda/CommunicatorTest.cpp cuda/OneRankTest.cpp)
  target_include_directories(f8c-cuda-tests SYSTEM PRIVATE ${F8C_NCCL_INCLUDE})
endif()
add_dependencies(f8c_test_support fake-cuda)

target_sources(f8c-tests PRIVATE unit/LlamaKernelsTest.cpp unit/NvrtcTest.cpp)
list(GET CUDAToolkit_INCLUDE_DIRS 0 cuda_include)
set_source_files_properties(unit/NvrtcTest.cpp PROPERTIES
  COMPILE_DEFINITIONS CUDA_INCLUDE="${cuda_include}")
list(APPEND lit_suites cuda)
add_test(NAME cuda.faults-can-be-planted
  COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/cuda/plant_faults.py --dry-run)

set(sources ${CMAKE_CURRENT_BINARY_DIR}/kernels)
add_test(NAME cuda.forget-kernels COMMAND ${CMAKE_COMMAND} -E rm -rf ${sources})
set_tests_properties(cuda.forget-kernels PROPERTIES FIXTURES_SETUP no_kernels)

# Adds the test ARCHITECTURE.NAME, which runs PROGRAM with the GoogleTest patterns of ONLY and SKIP.
# FULL leaves it to `scripts/test --full`. CUDA is the version that the stand-ins play, and FAULT what
# is wrong with their cuBLASLt. CTest starts the tests with the highest COST first.
function(f8c_test_on_stand_ins name architecture)
  cmake_parse_arguments(PARSE_ARGV 2 arg FULL "CUDA;FAULT;COST" "PROGRAM;ONLY;SKIP")
  list(JOIN arg_ONLY : only)
  list(JOIN arg_SKIP : skip)
  string(SUBSTRING ${architecture} 3 -1 seed)
  # The contract tests' kernels are not f8c's, and some are meant to fail. The spilling tests'
  # kernels would fail the real NVRTC's check for spills.
  if(NOT name MATCHES "^(contract|spilling)")
    set(kept ${sources})
  endif()
  add_test(NAME ${architecture}.${name} ${in_test_folder}
    COMMAND env ${environment} LD_LIBRARY_PATH=${F8C_FAKE_CUDA} FAKE_CUDA_ARCH=${architecture}
            FAKE_CUDA_DRIVER=${arg_CUDA} FAKE_CUDA_FAULT=${arg_FAULT} FAKE_CUDA_SEED=${seed}
            FAKE_CUDA_SOURCES=${kept} F8C_TEST_DEVICE=cuda F8C_TEST_GRAPHS=$<IF:$<BOOL:${arg_FULL}>,4,2>
            ${arg_PROGRAM} --gtest_filter=${only}-${skip} --gtest_brief=1)
  set_tests_properties(${architecture}.${name} PROPERTIES FIXTURES_REQUIRED no_kernels)
  # CTest runs a fixture's set-up whatever its label, so a test for --full must not be one.
  if(arg_FULL)
    set_tests_properties(${architecture}.${name} PROPERTIES LABELS full)
    set(full_tests ${full_tests} ${architecture}.${name} PARENT_SCOPE)
  else()
    set_tests_properties(${architecture}.${name} PROPERTIES FIXTURES_SETUP kernels)
  endif()
  if(arg_COST)
    set_tests_properties(${architecture}.${name} PROPERTIES COST ${arg_COST})
  endif()
endfunction()

set(conformance PROGRAM $<TARGET_FILE:f8c-conformance>)
set(runtime PROGRAM $<TARGET_FILE:f8c-cuda-tests>)
set(contract PROGRAM $<TARGET_FILE:cuda-contract-tests>)
set(huge *OffsetsPastTwoToThe31)
# Some of their kernels need more registers than a thread has, so only their results are checked.
set(spilling Reshape/RandomViews.* Heads/Rope.*/Odd)

# These compile many kernels to test what is the same on every device, and have run on the CPU.
set(repeats Checkpoint.EveryPoint* Fusion.StackedBlocks* Delayed.IsWithin3* Delayed.ThePresets*
  Checkpoint/AnyModel.* Checkpoint/AnyPreset.*/tensorwise* Checkpoint/AnyPreset.*/rowwise*
  Recipes/Preset.*/rowwise_with_gw_hp Loss.RowScalesKeep* Budget.TheErrorNames*
  Checkpoint/AnyPreset.*/mxfp8 Checkpoint/AnyPreset.*/none CasterErrors.* FitBudget.*
  StoredOperand.NoSchedule* StoredOperand.AReport* KeptCasts.ChangeNoBitOfARandomModel
  Checkpoint.APolicyMayChange* StatelessLinear.ATapeKeepsItsScales* Report.ChangesNoResult*
  Experts/GroupedPreset.SoItIs* Experts/*/*_saturating Experts/*/tensorwise* Experts/*/*_gw_hp
  Experts/*/mxfp8 Experts/*/none Experts/RoutedPreset.Fused*/rowwise Experts/RoutedPreset.Fused*/blockwise
  Experts/RoutedPreset.Equals*/delayed GroupedLinear.AReport*
  Recipes/LossUnder.NoSchedule* Recipes/LossUnder.*/tensorwise Recipes/LossUnder.*/mxfp8 Loss.Kept*
  Recipes/RopeUnder.*/rowwise Recipes/RopeUnder.*/blockwise Heads/Rope.*/Large Heads/Rope.*/Some*
  Concat.*)

f8c_test_on_stand_ins(conformance sm_90 ${conformance} SKIP ${huge} ${spilling} ${repeats}
  COST 1000)
f8c_test_on_stand_ins(spilling sm_90 ${conformance} ONLY ${spilling})
f8c_test_on_stand_ins(repeats sm_90 FULL ${conformance} ONLY ${repeats})
f8c_test_on_stand_ins(runtime sm_90 ${runtime})
f8c_test_on_stand_ins(huge sm_90 FULL ${conformance} ONLY ${huge})

# Architectures, versions and faults differ in the routes of their GEMMs, and in their rounding.
set(routes Linear.NoSizeNeedBeAMultipleOf16 Recipes/Preset.NoSizeNeedBeAMultipleOfAnything/*
  Recipes/Preset.GradientsAddUpInsideTheGemm/* GroupedLayer.AddsToGradients*)
set(gemms ${routes} Linear.LongPositiveSums* Linear.FastAccumulation* Recipes.*)
# sm_89 has no clusters to share a long row.
f8c_test_on_stand_ins(differences sm_89 ${conformance} ONLY ${gemms} Widths/Norms.*/layer_norm_5001)
# From sm_100 on, operands have another padding, and block scales another order.
f8c_test_on_stand_ins(differences sm_100 ${conformance} ONLY ${gemms}
  Recipes/Preset.ANanReachesTheOutputFromEveryPosition/* Recipes/Preset.BlocksOfZeros*
  Recipes/Preset.FusesWithNormsActivationsAndSplits/blockwise KeptCastsOf.ChangeNoBit/rowwise
  Operands/Stored.*/WeightByBlocks Operands/Stored.*/TransposedWeightBy* Operands/Stored.*/InputByRows*
  StoredOperand.MxScales*)
f8c_test_on_stand_ins(differences sm_120 ${conformance} ONLY Recipes.*)
f8c_test_on_stand_ins(differences-in-12.8 sm_90 CUDA 12080 ${conformance} ONLY ${gemms})
f8c_test_on_stand_ins(contract-in-12.8 sm_90 CUDA 12080 ${contract})
f8c_test_on_stand_ins(runtime-in-12.8 sm_90 CUDA 12080 ${runtime} ONLY Routes.* Capture.AWholeStep*)

foreach(fault refuses-modes misreads-scales refuses-late)
  f8c_test_on_stand_ins(${fault} sm_90 FAULT ${fault} ${conformance} ONLY ${routes})
endforeach()
f8c_test_on_stand_ins(misreads-scales sm_100 FAULT misreads-scales ${conformance}
  ONLY Recipes/Preset.GradientsAddUpInsideTheGemm/*)
foreach(fault refuses-float8 refuses-bias refuses-short-blocks mps)
  f8c_test_on_stand_ins(${fault} sm_90 FAULT ${fault} ${conformance}
    ONLY Linear.AWeightMayBeStoredTransposed Recipes/Preset.AWeightMayBeStoredTransposed/*)
endforeach()
f8c_test_on_stand_ins(fallback-count sm_90 FAULT refuses-modes ${runtime}
  ONLY Routes.TheCount* ExplainedWork.*)
f8c_test_on_stand_ins(refuses-late-in-a-capture sm_90 FAULT refuses-late ${runtime}
  ONLY Capture.AWholeStep* ExplainedWork.*)

foreach(architecture sm_90 sm_89 sm_100 sm_120)
  f8c_test_on_stand_ins(contract ${architecture} ${contract})
  if(NOT architecture STREQUAL sm_90)
    f8c_test_on_stand_ins(routes ${architecture} ${runtime} ONLY Routes.NoneFallsBack* ExplainedWork.*)
    f8c_test_on_stand_ins(conformance ${architecture} FULL ${conformance} SKIP ${huge} ${spilling})
    f8c_test_on_stand_ins(spilling ${architecture} FULL ${conformance} ONLY ${spilling})
    f8c_test_on_stand_ins(runtime ${architecture} FULL ${runtime})
  endif()
endforeach()

foreach(architecture sm_90 sm_100)
  f8c_test_on_stand_ins(all-conformance-in-12.8 ${architecture} FULL CUDA 12080 ${conformance}
    SKIP ${huge} ${spilling})
  f8c_test_on_stand_ins(spilling-in-12.8 ${architecture} FULL CUDA 12080 ${conformance}
    ONLY ${spilling})
  f8c_test_on_stand_ins(all-runtime-in-12.8 ${architecture} FULL CUDA 12080 ${runtime})
endforeach()

foreach(architecture sm_90 sm_89 sm_100 sm_120)
  add_test(NAME ${architecture}.real-nvrtc
    COMMAND env ${environment} FAKE_CUDA_SOURCES=${sources} $<TARGET_FILE:f8c-tests>
            --gtest_filter=*SuiteKernels*/${architecture})
  set_tests_properties(${architecture}.real-nvrtc PROPERTIES
    FIXTURES_REQUIRED kernels DEPENDS "${full_tests}")
endforeach()
