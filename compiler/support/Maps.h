#pragma once

/// Builds `step.map`s from formulas, and the sums and conversions that gradients are made of.

#include "compiler/support/FloatExpr.h"
#include "dialects/Step/Step.h"

namespace f8c::compiler {

/// Builds one map from a formula. The map's inputs are the tensors that the formula uses.
class MapBuilder {
public:
  MapBuilder(mlir::OpBuilder &builder, mlir::Location loc, const llvm::Twine &name,
             mlir::Type type);

  /// Returns the current element of `tensor`. Inputs are ordered by their first call.
  FloatExpr element(mlir::Value tensor);
  FloatExpr constant(mlir::TypedAttr value);
  FloatExpr constant(float value);

  /// Yields `result`. A mask, or a map with no inputs, is always `transient`.
  step::MapOp finish(FloatExpr result, bool transient = false);

private:
  step::MapOp map;
  mlir::ImplicitLocOpBuilder body;
};

/// Rounds `value` to `type`, which has the same rows and columns. Returns `value` itself if it
/// already has that type.
mlir::Value buildConvert(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value value,
                         mlir::Type type);
mlir::Value buildCopy(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value value);
mlir::Value buildZeros(mlir::OpBuilder &builder, mlir::Location loc, mlir::Type type);
/// The sum is f32 if the types differ.
mlir::Value buildAdd(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value a, mlir::Value b);

mlir::Value buildRowSum(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value matrix);
/// Reduces `matrix` to `type` by summing in f32 along each axis on which `type` has size 1, and
/// rounds once. A column sum goes through partial sums of `bandRows` rows.
mlir::Value buildSumTo(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value matrix,
                       mlir::Type type, int64_t bandRows);

/// Sums the columns of each of `groups`, or of all rows if that is null, into a row of `type`.
mlir::Value buildColumnSums(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value matrix,
                            mlir::Value groups, mlir::Type type, int64_t bandRows);

/// Returns the type of `tensor` with `element` as its element type.
mlir::RankedTensorType withElement(mlir::Value tensor, mlir::Type element);

} // namespace f8c::compiler
