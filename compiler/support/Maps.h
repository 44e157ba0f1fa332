#pragma once

/// Builds `step.map`s from formulas, and the sums and conversions that gradients are made of.

#include "compiler/support/FloatExpr.h"
#include "dialects/Step/Step.h"

namespace f8c::compiler {

/// Writes the block of one map. It reads only the tensors that its formula turns out to use.
class MapBuilder {
public:
  MapBuilder(mlir::OpBuilder &builder, mlir::Location loc, const llvm::Twine &name,
             mlir::Type type);

  /// An element of `tensor`. The map's inputs are in the order of the first calls.
  FloatExpr element(mlir::Value tensor);
  FloatExpr constant(mlir::TypedAttr value);
  FloatExpr constant(float value);

  /// Masks, and maps of nothing, are `transient` in any case.
  step::MapOp finish(FloatExpr result, bool transient = false);

private:
  step::MapOp map;
  mlir::ImplicitLocOpBuilder body;
};

/// `value` rounded to another type of the same size; `value` itself if it has that type.
mlir::Value buildConvert(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value value,
                         mlir::Type type);
mlir::Value buildCopy(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value value);
mlir::Value buildZeros(mlir::OpBuilder &builder, mlir::Location loc, mlir::Type type);
/// The sum is f32 if the types differ.
mlir::Value buildAdd(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value a, mlir::Value b);

mlir::Value buildRowSum(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value matrix);
/// Adds `matrix` up in f32 along whatever `type` has only one of, and rounds once. Rows are first
/// added in bands of `bandRows`.
mlir::Value buildSumTo(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value matrix,
                       mlir::Type type, int64_t bandRows);

/// The type of `tensor` with other elements.
mlir::RankedTensorType withElement(mlir::Value tensor, mlir::Type element);

} // namespace f8c::compiler
