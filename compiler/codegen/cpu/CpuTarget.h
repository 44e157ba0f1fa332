/// The CPU target, which turns kernels into an x86-64 shared object, in two steps:
///
/// 1. LowerToVector.h lowers each kernel to explicit loops in the `vector` dialect. The other files
///    of this folder each emit one part of that code.
/// 2. MachineCode.h compiles and links the result with LLVM and lld.
///
/// Results are bit-identical for every vector width, tiling and number of threads. The code uses no
/// x86 intrinsics and no math library, so any machine can run the IR of both widths.
#pragma once

#include "compiler/codegen/cpu/LowerToVector.h"

namespace f8c::compiler::cpu {

class CpuTarget : public Target {
public:
  /// `level` is an x86-64 feature level, as LLVM spells it. `lanes` is the bytes in a vector
  /// register, so that a vector of float8 fills one.
  CpuTarget(std::string_view name, llvm::StringRef level, int64_t lanes)
      : targetName(name), level(level), lanes(lanes) {}

  std::string name() const override { return targetName; }
  TargetTraits traits() const override {
    return {.padding = 1, .blockPadding = 1, .bandRows = bandRows};
  }
  int countTilings() const override { return tilings; }
  Tile tileOf(kernel::FuncOp kernel) const override;
  void generate(mlir::ModuleOp module, CompiledPlan &target) const override;
  std::optional<std::string> print(mlir::ModuleOp module, llvm::StringRef form) const override;

private:
  std::string targetName, level;
  int64_t lanes;
};

} // namespace f8c::compiler::cpu
