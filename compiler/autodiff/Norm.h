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

  /// That of a gain or a shift has `sumType`.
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
  /// Of each row's elements, for a layer norm; and of the squares of what is left of them.
  mlir::Value sums, squares;
};

} // namespace f8c::compiler
