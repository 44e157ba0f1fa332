#pragma once

#include "compiler/support/Maps.h"

namespace f8c::compiler {

/// An `f8.rms_norm` or `f8.layer_norm`, as row sums and maps. Its gradients reuse those sums, so
/// backward keeps a few bytes a row and normalizes the input again.
class Norm {
public:
  static bool is(mlir::Operation *op) { return mlir::isa<f8::RmsNormOp, f8::LayerNormOp>(op); }

  /// Builds the forward pass before `op`, which stays.
  explicit Norm(mlir::Operation *op);

  /// Builds the gradient of the operand at that position. The gradient of a gain or a shift is a
  /// column sum of `sumType`, in bands of `bandRows`.
  mlir::Value buildGradient(mlir::OpBuilder &builder, unsigned operand, mlir::Value gradient,
                            mlir::Type sumType, int64_t bandRows) const;

  mlir::Value result;

private:
  using Formula = llvm::function_ref<FloatExpr(MapBuilder &)>;

  mlir::Value buildTerms(mlir::OpBuilder &builder, llvm::StringRef suffix, Formula formula) const;
  mlir::Value buildInputGradient(mlir::OpBuilder &builder, mlir::Value gradient) const;
  FloatExpr meanOf(MapBuilder &map, mlir::Value sums) const;
  FloatExpr centered(MapBuilder &map) const;
  FloatExpr inverseDeviation(MapBuilder &map) const;
  FloatExpr normalized(MapBuilder &map) const;
  FloatExpr timesGain(MapBuilder &map, FloatExpr value) const;

  mlir::Operation *op;
  /// The row sums of the input, for a layer norm only; and of the squares of the centered input.
  mlir::Value sums, squares;
};

} // namespace f8c::compiler
