#pragma once

/// The elementwise ops that models may use: each one's value and derivative, as `step.map`s.

#include "dialects/Step/Step.h"

namespace f8c::compiler {

/// Their full names, such as "arith.addf".
llvm::SmallVector<llvm::StringRef> elementwiseOpNames();
bool isElementwise(mlir::Operation *op);
/// False for those that are flat wherever they are continuous, such as a comparison.
bool hasElementwiseGradient(mlir::Operation *op);

/// A map that computes the result of `op`.
mlir::Value buildElementwise(mlir::OpBuilder &builder, mlir::Operation *op);

/// The part of an operand's gradient that comes from this use, in the operand's type, given the
/// gradient of the op's result. It rounds once.
mlir::Value buildElementwiseGradient(mlir::OpBuilder &builder, mlir::OpOperand &operand,
                                     mlir::Value gradient);

} // namespace f8c::compiler
