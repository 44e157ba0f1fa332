#pragma once

/// Checks on a pass's input that span several ops, and so belong to no op's verifier. `f8c-opt` can
/// give a pass any valid IR, and these turn what the pass cannot handle into a diagnostic.

#include "dialects/Mlir.h"

namespace f8c::compiler {

/// Reports that `pass` cannot take `op`.
mlir::LogicalResult refuseOp(const mlir::Pass &pass, mlir::Operation *op);

/// Checks that each function of `module` is as `f8-flatten` leaves it: one block over matrices,
/// with a name and a shape for each argument and result. Every op of its forward and backward pass
/// must satisfy `isLegal`.
mlir::LogicalResult verifyFunctions(const mlir::Pass &pass, mlir::ModuleOp module,
                                    llvm::function_ref<bool(mlir::Operation *)> isLegal);

/// Checks that each result and gradient is a distinct value that the function computes, so that it
/// can be written straight into the caller's buffer. `verifyFunctions` must have passed.
mlir::LogicalResult verifyOutputsAreDistinct(mlir::ModuleOp module);

} // namespace f8c::compiler
