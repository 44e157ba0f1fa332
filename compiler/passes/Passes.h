#pragma once

#include "compiler/Traits.h"
#include "dialects/Kernel/Kernel.h"
#include "dialects/Plan/Plan.h"

namespace f8c {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "compiler/passes/Passes.h.inc"

/// Reports an error unless the module's `f8.phase` is one of `expected`. A model, which has no such
/// attribute, is in the phase "model".
mlir::LogicalResult expectPhase(const mlir::Pass &pass, mlir::ModuleOp module,
                                llvm::ArrayRef<llvm::StringRef> expected);
/// The same check, after which the module is in the phase that is named after `pass`.
mlir::LogicalResult enterPhase(const mlir::Pass &pass, mlir::ModuleOp module,
                               llvm::ArrayRef<llvm::StringRef> expected);

/// Reports an error unless a pass's option `name` is positive.
mlir::LogicalResult expectPositive(mlir::ModuleOp module, llvm::StringRef name, int64_t value);

/// Reports the first thing in a model that f8c cannot compile.
mlir::LogicalResult checkModel(mlir::ModuleOp module);

/// The name of an argument or result: its `f8.name`, or else `arg0`, `result0` and so on.
mlir::StringAttr argumentName(mlir::func::FuncOp function, unsigned index);
mlir::StringAttr resultName(mlir::func::FuncOp function, unsigned index);

/// Erases the pure ops of `block` that nothing uses.
void eraseUnused(mlir::Block &block);

} // namespace f8c
