#pragma once

/// The elementwise ops that models may use: each one's value and derivative, as `step.map`s.

#include "dialects/Step/Step.h"

namespace f8c::compiler {

/// Returns the full names of the elementwise ops, such as "arith.addf".
llvm::SmallVector<llvm::StringRef> elementwiseOpNames();
bool isElementwise(mlir::Operation *op);
/// Returns whether `op` is elementwise, and in a form that the two builders below can take. That
/// holds for every elementwise op of a flattened model.
bool isFlatElementwise(mlir::Operation *op);
/// Returns false for an elementwise op that is piecewise constant, such as a comparison.
bool hasElementwiseGradient(mlir::Operation *op);

/// Builds a map that computes the result of `op`.
mlir::Value buildElementwise(mlir::OpBuilder &builder, mlir::Operation *op);

/// Builds this use's contribution to the gradient of `operand`, given the `gradient` of the op's
/// result. The contribution has the operand's type, and is rounded once.
mlir::Value buildElementwiseGradient(mlir::OpBuilder &builder, mlir::OpOperand &operand,
                                     mlir::Value gradient);

} // namespace f8c::compiler
