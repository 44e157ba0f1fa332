#pragma once

/// compiler/support/ holds what the passes of several phases share, and no pass of its own. This
/// header enforces their order.
///
/// A *phase* is one step of the pipeline, named after its pass: "flatten" after `f8-flatten`, and
/// so on. A module records its last phase as `f8.phase`. A *model*, the user's input, has no such
/// attribute and is in the phase "model". Each pass checks the phase first, and then the ops (see
/// Legality.h), so that valid IR gives a result or a diagnostic and never a crash. Every pass runs
/// on the module, because a plan has no function left to run on.

#include "dialects/Mlir.h"

namespace f8c::compiler {

/// Reports an error unless the module's phase is one of `expected`.
mlir::LogicalResult expectPhase(const mlir::Pass &pass, mlir::ModuleOp module,
                                llvm::ArrayRef<llvm::StringRef> expected);
/// Calls `expectPhase`, and then puts the module in the phase that is named after `pass`.
mlir::LogicalResult enterPhase(const mlir::Pass &pass, mlir::ModuleOp module,
                               llvm::ArrayRef<llvm::StringRef> expected);

/// Reports an error unless the `value` of a pass's option `name` is positive.
mlir::LogicalResult expectPositive(mlir::ModuleOp module, llvm::StringRef name, int64_t value);

} // namespace f8c::compiler
