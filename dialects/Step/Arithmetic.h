#pragma once

/// The scalar `arith` and `math` ops that maps and kernels compute with, on f32 and i1. Every
/// target implements all of them, and the compiler builds any other elementwise function from them.

#include "dialects/Mlir.h"

namespace f8c::step {

struct Arithmetic {
  llvm::StringLiteral name;
  /// A conversion, comparison or selection is no FLOP, and an exponential or logarithm is one.
  int flops = 0;
  /// Whether the op costs enough that a vector's result is better loaded than recomputed per row.
  bool isExpensive = false;
};

/// Returns the table's entry for `op`, or null if it has none.
const Arithmetic *findArithmetic(mlir::Operation *op);

/// Reports an error unless `op` is in the table, and takes and gives only f32 and i1.
mlir::LogicalResult verifyArithmetic(mlir::Operation *op);

} // namespace f8c::step
