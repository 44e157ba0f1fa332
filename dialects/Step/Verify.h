#pragma once

/// Checks that the verifiers of the step, kernel and plan dialects share. Each reports its error on
/// `op`.

#include "dialects/Step/Matrix.h"

namespace f8c::step {

/// Checks the rows and columns of `matrix`, which the error calls `what`.
mlir::LogicalResult verifySize(mlir::Operation *op, llvm::StringRef what, mlir::Value matrix,
                               ExtentAttr rows, ExtentAttr columns);

/// Checks that `block` is a whole row, a whole column, or a rectangle that fits every tile.
mlir::LogicalResult verifyBlock(mlir::Operation *op, llvm::ArrayRef<int64_t> block);

/// Checks that `cast` has the size of `input`, or of its transpose.
mlir::LogicalResult verifyCastSize(mlir::Operation *op, mlir::Value input, mlir::Value cast,
                                   bool transposed);

/// Checks that a shuffle gives `width` columns, which all lie within `inputWidth`.
mlir::LogicalResult verifyShuffle(mlir::Operation *op, llvm::ArrayRef<int64_t> columns,
                                  int64_t stride, int64_t width, int64_t inputWidth);
/// Checks that segments of `size` can be summed, and cover `width` columns.
mlir::LogicalResult verifySegments(mlir::Operation *op, int64_t size, int64_t width);

/// The operands and attributes of a `step.gemm` or a `plan.gemm`. `bias`, `scales` and `groups`
/// may be null.
struct GemmOperands {
  mlir::Value result, lhs, rhs;
  mlir::ValueRange inverses;
  mlir::Value bias;
  bool transposedLhs, transposedRhs;
  mlir::ArrayAttr scales;
  mlir::Value groups;
  bool groupsDepth;
};
mlir::LogicalResult verifyGemm(mlir::Operation *op, const GemmOperands &gemm);

/// The operands and attributes of a `step.launch` or a `plan.launch`. `extents` may be null.
struct LaunchOperands {
  mlir::FlatSymbolRefAttr kernel;
  mlir::ValueRange writes, reads;
  mlir::ArrayAttr extents;
};
/// Checks that the kernel exists, is public, and takes those operands.
mlir::LogicalResult verifyLaunch(mlir::Operation *op, const LaunchOperands &launch,
                                 mlir::SymbolTableCollection &symbols);

/// Returns whether each run of `inner` elements lies inside one of `outer`, with 0 for all.
inline bool liesInside(int64_t inner, int64_t outer) {
  return outer == 0 || (inner != 0 && outer % inner == 0);
}
mlir::LogicalResult verifySpread(mlir::Operation *op, llvm::ArrayRef<int64_t> block,
                                 ScalesAttr layout, bool transposed);

} // namespace f8c::step
