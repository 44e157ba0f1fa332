#pragma once

/// A *stored* operand is the result of an `f8.dequantize`: a GEMM takes its float8 codes and their
/// scales in place of a cast.
///
/// A GEMM applies one scale to each block of an operand, so each of its blocks must lie inside a
/// stored one. Take a weight `[out, in]` with a scale for each row. The forward GEMM sums over
/// `in`, and applies them as row scales. That of the input's gradient sums over `out`, along which
/// they differ. There they are *folded* into the other operand, before its cast:
///
///   dx = dy (q * scale)  =  (dy * scale^T) q

#include "compiler/quantize/Casts.h"

namespace f8c::compiler {

/// One side of a GEMM, before any cast.
struct GemmSide {
  f8::DequantizeOp stored() const { return value.getDefiningOp<f8::DequantizeOp>(); }

  mlir::Value value;
  f8::Use use;
  /// Whether the GEMM sums over the value's rows, and so needs its transpose in float8.
  bool contractsRows;
};

/// Reports an error at `op` unless its GEMM can take those of `sides` that are stored.
mlir::LogicalResult checkStoredOperands(mlir::Operation *op, f8::RecipeAttr recipe,
                                        f8::GemmKind kind, const std::array<GemmSide, 2> &sides);

/// Builds the GEMM operands of stored values that have passed `checkStoredOperands`. Each copy of
/// codes or of scales is built once, and in the forward pass, where the runtime can cache it.
class StoredOperands {
public:
  StoredOperands(mlir::func::FuncOp function, const TargetTraits &target)
      : backward(step::getBackward(function)), target(target) {}

  /// Returns the codes of `side` and their scales, for the GEMM that replaces `user`.
  CastTable::Results get(mlir::Operation *user, f8::RecipeAttr recipe, const GemmSide &side,
                         bool isLhs);
  /// Returns the value of `side`, times the scales of `other` in f32 if those are folded.
  mlir::Value foldInto(mlir::Operation *user, f8::RecipeAttr recipe, const GemmSide &side,
                       const GemmSide &other);

private:
  mlir::ImplicitLocOpBuilder builderFor(mlir::Operation *user) const;
  mlir::Value getCodes(mlir::Operation *user, const CastTable::Request &request, bool isLhs);
  /// Without `stored`, every scale is 1.
  mlir::Value spread(mlir::Operation *user, f8::DequantizeOp stored,
                     const CastTable::Request &request, step::ScalesAttr layout, mlir::Type type);

  step::BackwardOp backward;
  TargetTraits target;
  /// By the codes, whether they are transposed, and their padding.
  llvm::DenseMap<std::tuple<mlir::Value, int, int64_t>, mlir::Value> copies;
  /// By the `f8.dequantize`, whether it is transposed, and the result's layout and type.
  llvm::DenseMap<std::tuple<mlir::Operation *, int, mlir::Attribute, mlir::Type>, mlir::Value>
      grids;
};

} // namespace f8c::compiler
