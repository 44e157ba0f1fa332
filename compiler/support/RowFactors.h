#pragma once

#include "dialects/Step/Step.h"

namespace f8c::compiler {

/// Tracks how many rows a reshape has made of each row of a matrix, such as one for each head of a
/// token, through the ops that follow the reshape. Kernels are fastest over the original rows.
class RowFactors {
public:
  /// Rows that are wider than this fill a kernel's tiles as they are.
  static constexpr int64_t maxNarrowWidth = 512;
  /// Bounds the tables that describe how a joined row is loaded.
  static constexpr int64_t maxJoinedWidth = 1 << 16;

  /// Notes the results of `op`. Call it for each op of a flattened function, in order.
  void visit(mlir::Operation *op);
  /// Returns the number of rows of `matrix` that are worth joining into one; 1 if none are.
  int64_t of(mlir::Value matrix) const;

private:
  llvm::DenseMap<mlir::Value, int64_t> factors;
};

/// Returns `rows` over `divisor`, which must divide its factor.
step::ExtentAttr divide(step::ExtentAttr rows, int64_t divisor);
/// Builds a view of `matrix` in which each `count` consecutive rows are one.
mlir::Value buildJoinRows(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value matrix,
                          int64_t count);

} // namespace f8c::compiler
