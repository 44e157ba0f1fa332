#pragma once

/// The elementwise ops that models may use: each one's value and derivative, as `step.map`s.

#include "dialects/Step/Step.h"

namespace f8c {

bool isElementwise(mlir::Operation *op);

/// A map that computes the result of `op`.
mlir::Value buildElementwise(mlir::OpBuilder &builder, mlir::Operation *op);

/// The part of an operand's gradient that comes from this use, in the operand's type, given the
/// gradient of the op's result. It rounds once.
mlir::Value buildElementwiseGradient(mlir::OpBuilder &builder, mlir::OpOperand &operand,
                                     mlir::Value gradient);

/// `value` rounded to another element type; `value` itself if it has that type.
mlir::Value buildConvert(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value value,
                         mlir::Type element);
mlir::Value buildCopy(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value value);
mlir::Value buildZeros(mlir::OpBuilder &builder, mlir::Location loc, mlir::Type type);
/// The sum is f32 if the types differ.
mlir::Value buildAdd(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value a, mlir::Value b);

} // namespace f8c
