add_library(f8c_compiler STATIC
  support/FloatExpr.cpp support/Functions.cpp support/IRUtils.cpp support/Legality.cpp
  support/Maps.cpp support/Phase.cpp support/RowFactors.cpp support/SourceOp.cpp
  input/Advice.cpp input/Bytecode.cpp input/CheckModel.cpp input/Elementwise.cpp
  input/F32Gradients.cpp input/Flatten.cpp input/FlattenRouting.cpp input/FlattenViews.cpp
  input/Inline.cpp input/ModelBuilder.cpp input/ReplaceRecipes.cpp input/Source.cpp
  autodiff/CrossEntropy.cpp autodiff/Differentiate.cpp autodiff/Norm.cpp
  quantize/Casts.cpp quantize/ColumnTable.cpp quantize/Combine.cpp quantize/Expand.cpp
  quantize/Reshapes.cpp quantize/StoredOperands.cpp quantize/Views.cpp
  fusion/CastLowering.cpp fusion/Describe.cpp fusion/Fuse.cpp fusion/FusionGroup.cpp
  fusion/KernelBuilder.cpp fusion/Materialization.cpp fusion/Outline.cpp fusion/Partition.cpp
  fusion/Shift.cpp
  planning/HorizontalFusion.cpp planning/Plan.cpp
  codegen/Target.cpp
  driver/Api.cpp driver/Baseline.cpp driver/Compile.cpp driver/Explain.cpp driver/Export.cpp
  driver/Pipeline.cpp)
target_link_libraries(f8c_compiler PUBLIC f8c_lib PRIVATE f8c_dialects fmt::fmt)
target_precompile_headers(f8c_compiler REUSE_FROM f8c_dialects)
foreach(group Input Autodiff Quantize Fusion Planning)
  string(TOLOWER ${group} folder)
  f8c_tablegen(f8c_compiler ${folder}/Passes.td .h.inc "-gen-pass-decls -name ${group}")
endforeach()

f8c_unite(f8c_compiler support input autodiff quantize fusion planning codegen/cpu codegen/cuda driver)
# These share little with the rest.
set_source_files_properties(codegen/cpu/CpuTarget.cpp codegen/cpu/MachineCode.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_library(f8c_old_glibc OBJECT support/OldGlibc.cpp)
target_link_libraries(f8c_compiler PRIVATE f8c_old_glibc)

if(F8C_CPU)
  find_library(F8C_LLD_ELF lldELF HINTS ${LLVM_LIBRARY_DIRS} REQUIRED)
  find_library(F8C_LLD_COMMON lldCommon HINTS ${LLVM_LIBRARY_DIRS} REQUIRED)
  target_sources(f8c_compiler PRIVATE
    codegen/cpu/BlockCaster.cpp codegen/cpu/Columns.cpp codegen/cpu/CpuTarget.cpp
    codegen/cpu/Elementary.cpp codegen/cpu/Emitter.cpp codegen/cpu/Entry.cpp
    codegen/cpu/LowerToVector.cpp codegen/cpu/LowerToVectorPass.cpp codegen/cpu/MachineCode.cpp
    codegen/cpu/Maxima.cpp codegen/cpu/Memory.cpp codegen/cpu/Numerics.cpp codegen/cpu/Prefetcher.cpp
    codegen/cpu/RowReducer.cpp codegen/cpu/SegmentReducer.cpp codegen/cpu/Transpose.cpp)
  # UBSan finds no type information in some objects that LLVM's own libraries make.
  set_source_files_properties(codegen/cpu/MachineCode.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=vptr)
  # The cache knows machine code by its kernels and by the source that lowers them.
  file(GLOB lowering codegen/cpu/*.cpp codegen/cpu/*.h codegen/Target.*
    support/Functions.* support/FloatExpr.*
    ${PROJECT_SOURCE_DIR}/dialects/*/* ${PROJECT_SOURCE_DIR}/lib/numerics/ScaleLayout.h)
  f8c_read(text ${lowering})
  string(SHA256 digest "${text}")
  file(CONFIGURE OUTPUT codegen/cpu/Digest.inc CONTENT "\"${digest}\"\n")
  # A library of its own, because it must come after lld's.
  add_library(f8c_other_back_ends STATIC codegen/cpu/OtherBackEnds.cpp)
  target_include_directories(f8c_other_back_ends SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
  llvm_map_components_to_libnames(llvm_parts X86 LTO Option Passes)
  target_link_libraries(f8c_compiler PRIVATE
    MLIRArithToLLVM MLIRBuiltinToLLVMIRTranslation MLIRControlFlowToLLVM MLIRFuncToLLVM
    MLIRLLVMToLLVMIRTranslation MLIRMathToLLVM MLIRSCFToControlFlow MLIRUBToLLVM MLIRVectorToLLVMPass
    ${F8C_LLD_ELF} ${F8C_LLD_COMMON} f8c_other_back_ends
    $<TARGET_NAME_IF_EXISTS:LLVMDTLTO> ${llvm_parts})
endif()

if(F8C_CUDA)
  set(device compiler/codegen/cuda/device)
  f8c_embed(codegen/cuda/Headers.inc
    ${device}/Cluster.cuh ${device}/Columns.cuh ${device}/Groups.cuh ${device}/RowTotals.cuh
    ${device}/Scales.cuh ${device}/Sine.cuh)
  target_sources(f8c_compiler PRIVATE
    codegen/cuda/ChooseSchedule.cpp codegen/cuda/CudaSyntax.cpp codegen/cuda/CudaTarget.cpp
    codegen/cuda/InlineHeaders.cpp codegen/cuda/PrintBundle.cpp codegen/cuda/PrintKernel.cpp
    codegen/cuda/RowValues.cpp codegen/cuda/Schedule.cpp)
  f8c_tablegen(f8c_compiler codegen/cuda/Passes.td .h.inc "-gen-pass-decls -name Cuda")
  f8c_tablegen(f8c_compiler codegen/cuda/Schedule.td
    Dialect.h.inc -gen-dialect-decls Dialect.cpp.inc -gen-dialect-defs
    Attributes.h.inc "-gen-attrdef-decls -attrdefs-dialect=cuda"
    Attributes.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=cuda"
    Enums.h.inc -gen-enum-decls Enums.cpp.inc -gen-enum-defs)
endif()
