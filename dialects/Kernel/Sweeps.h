#pragma once

/// A *sweep* is one pass of a kernel over a row. A row's sum or amax is known only after a whole
/// sweep, so a kernel with row reductions makes several, and recomputes what each of them needs.

#include "dialects/Kernel/Kernel.h"

namespace f8c::kernel {

struct Sweep {
  /// The ops that the sweep evaluates, in order, including the finished reductions that it uses.
  llvm::SmallVector<mlir::Operation *> ops;
  /// The reductions that the sweep accumulates, whose operands are among `ops`.
  llvm::SmallVector<RowReduceOp> sums;

  template <typename Op>
  llvm::SmallVector<Op> all() const {
    return llvm::map_to_vector(llvm::make_filter_range(ops, llvm::IsaPred<Op>),
                               [](mlir::Operation *op) { return llvm::cast<Op>(op); });
  }
};

/// Returns as few sweeps as the reductions allow. The last accumulates none, and holds every op
/// with a side effect.
llvm::SmallVector<Sweep> sweepsOf(FuncOp kernel);

/// Returns the ops in `kernel.elements` that are invariant along a row.
llvm::DenseSet<mlir::Operation *> findRowUniform(FuncOp kernel);
/// Returns the other ops that are invariant along each aligned run of `columns` columns: the sums
/// of segments that are at least so wide, and what follows from them.
llvm::DenseSet<mlir::Operation *> findSegmentUniform(FuncOp kernel, int64_t columns);

/// Returns the ops that compute the operand of `sum`, in order. They start from finished sums.
llvm::SmallVector<mlir::Operation *> termsOf(SegmentSumOp sum);

} // namespace f8c::kernel
