add_library(f8c_compiler STATIC
  Advice.cpp Baseline.cpp Bytecode.cpp Compile.cpp driver/Explain.cpp driver/Export.cpp ModelBuilder.cpp
  Pipeline.cpp Real.cpp Source.cpp Target.cpp
  passes/Bundle.cpp passes/Casts.cpp passes/CheckModel.cpp passes/Describe.cpp
  passes/Differentiate.cpp passes/Elementwise.cpp passes/Expand.cpp passes/Flatten.cpp
  passes/Functions.cpp passes/Fuse.cpp passes/Maps.cpp passes/Norm.cpp
  passes/Outline.cpp passes/Partition.cpp passes/Passes.cpp passes/Plan.cpp
  passes/ReplaceRecipes.cpp passes/Shift.cpp passes/Stores.cpp
  passes/TaskGroup.cpp passes/Views.cpp)
target_link_libraries(f8c_compiler PUBLIC f8c_lib PRIVATE f8c_dialects fmt::fmt)
target_precompile_headers(f8c_compiler REUSE_FROM f8c_dialects)
f8c_tablegen(f8c_compiler passes/Passes.td .h.inc "-gen-pass-decls -name F8c")

f8c_unite(f8c_compiler . driver passes cpu cuda)
# These share little with the rest.
set_source_files_properties(cpu/CpuTarget.cpp cpu/MachineCode.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_library(f8c_old_glibc OBJECT OldGlibc.cpp)
target_link_libraries(f8c_compiler PRIVATE f8c_old_glibc)

if(F8C_CPU)
  find_library(F8C_LLD_ELF lldELF HINTS ${LLVM_LIBRARY_DIRS} REQUIRED)
  find_library(F8C_LLD_COMMON lldCommon HINTS ${LLVM_LIBRARY_DIRS} REQUIRED)
  target_sources(f8c_compiler PRIVATE
    cpu/BlockCaster.cpp cpu/CpuTarget.cpp cpu/Elementary.cpp cpu/Emitter.cpp cpu/Entry.cpp
    cpu/LowerToVector.cpp cpu/LowerToVectorPass.cpp cpu/MachineCode.cpp cpu/Maxima.cpp cpu/Memory.cpp
    cpu/Numerics.cpp cpu/Prefetcher.cpp cpu/RowReducer.cpp cpu/Transpose.cpp)
  # UBSan finds no type information in some objects that LLVM's own libraries make.
  set_source_files_properties(cpu/MachineCode.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=vptr)
  # The cache knows machine code by its kernels and by the source that lowers them.
  file(GLOB lowering cpu/*.cpp cpu/*.h passes/Functions.* Real.* Target.*
    ${PROJECT_SOURCE_DIR}/dialects/*/*)
  f8c_read(text ${lowering})
  string(SHA256 digest "${text}")
  file(CONFIGURE OUTPUT cpu/Digest.inc CONTENT "\"${digest}\"\n")
  # A library of its own, because it must come after lld's.
  add_library(f8c_other_back_ends STATIC cpu/OtherBackEnds.cpp)
  target_include_directories(f8c_other_back_ends SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
  llvm_map_components_to_libnames(llvm_parts X86 DTLTO LTO Option Passes)
  target_link_libraries(f8c_compiler PRIVATE
    MLIRArithToLLVM MLIRBuiltinToLLVMIRTranslation MLIRControlFlowToLLVM MLIRFuncToLLVM
    MLIRLLVMToLLVMIRTranslation MLIRMathToLLVM MLIRSCFToControlFlow MLIRUBToLLVM MLIRVectorToLLVMPass
    ${F8C_LLD_ELF} ${F8C_LLD_COMMON} f8c_other_back_ends ${llvm_parts})
endif()

if(F8C_CUDA)
  f8c_embed(cuda/Tile.inc
    cuda/device/Lanes.cuh cuda/device/Access.cuh cuda/device/Launch.cuh cuda/device/Tile.cuh
    cuda/device/Exchange.cuh cuda/device/RowTotals.cuh cuda/device/Amaxes.cuh
    cuda/device/Scales.cuh)
  f8c_embed(cuda/Cluster.inc cuda/device/Cluster.cuh)
  f8c_embed(cuda/Sine.inc cuda/device/Sine.cuh)
  target_sources(f8c_compiler PRIVATE
    cuda/CudaTarget.cpp cuda/PrintBundle.cpp cuda/PrintKernel.cpp cuda/Spelling.cpp cuda/Tiling.cpp)
endif()
