#pragma once

#include "compiler/codegen/cpu/LowerToVector.h"

namespace f8c::compiler::cpu {

class CpuTarget : public Target {
public:
  /// `level` is the feature level for LLVM. `lanes` is the bytes in a register, so that a vector of
  /// float8 fills one.
  CpuTarget(std::string_view name, llvm::StringRef level, int64_t lanes)
      : targetName(name), level(level), lanes(lanes) {}

  std::string name() const override { return targetName; }
  TargetTraits traits() const override {
    return {.padding = 1, .blockPadding = 1, .bandRows = bandRows};
  }
  int countTilings() const override { return tilings; }
  Tile tileOf(kernel::FuncOp kernel) const override;
  void generate(mlir::ModuleOp module, format::TargetT &target) const override;
  std::optional<std::string> print(mlir::ModuleOp module, llvm::StringRef form) const override;

private:
  std::string targetName, level;
  int64_t lanes;
};

} // namespace f8c::compiler::cpu
