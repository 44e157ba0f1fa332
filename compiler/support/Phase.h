#pragma once

#include "dialects/Mlir.h"

namespace f8c::compiler {

/// Reports an error unless the module's `f8.phase` is one of `expected`. A model, which has no such
/// attribute, is in the phase "model".
mlir::LogicalResult expectPhase(const mlir::Pass &pass, mlir::ModuleOp module,
                                llvm::ArrayRef<llvm::StringRef> expected);
/// The same check, after which the module is in the phase that is named after `pass`.
mlir::LogicalResult enterPhase(const mlir::Pass &pass, mlir::ModuleOp module,
                               llvm::ArrayRef<llvm::StringRef> expected);

/// Reports an error unless a pass's option `name` is positive.
mlir::LogicalResult expectPositive(mlir::ModuleOp module, llvm::StringRef name, int64_t value);

} // namespace f8c::compiler
