#pragma once

#include "compiler/passes/Maps.h"

namespace f8c {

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
  using Formula = llvm::function_ref<Real(MapBuilder &)>;

  mlir::Value buildTerms(mlir::OpBuilder &builder, llvm::StringRef suffix, Formula formula) const;
  mlir::Value buildInputGradient(mlir::OpBuilder &builder, mlir::Value gradient) const;
  Real meanOf(MapBuilder &map, mlir::Value sums) const;
  Real centered(MapBuilder &map) const;
  Real inverseDeviation(MapBuilder &map) const;
  Real normalized(MapBuilder &map) const;
  Real timesGain(MapBuilder &map, Real value) const;

  mlir::Operation *op;
  /// Of each row's elements, for a layer norm; and of the squares of what is left of them.
  mlir::Value sums, squares;
};

} // namespace f8c
