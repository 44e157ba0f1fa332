#pragma once

/// No element can use its row's sum or amax until all have added to it. So a target goes over each
/// row several times, and computes again whatever a sweep needs.

#include "dialects/Kernel/Kernel.h"

namespace f8c::kernel {

struct Sweep {
  /// What it evaluates, in order. The sums of earlier sweeps are among them.
  llvm::SmallVector<mlir::Operation *> ops;
  /// The sums that it adds up, whose operands are among `ops`.
  llvm::SmallVector<RowReduceOp> sums;

  template <typename Op>
  llvm::SmallVector<Op> all() const {
    return llvm::map_to_vector(llvm::make_filter_range(ops, llvm::IsaPred<Op>), llvm::CastTo<Op>);
  }
};

/// As few as the sums allow. The last has no sums, and every op with an effect.
llvm::SmallVector<Sweep> sweepsOf(FuncOp kernel);

/// The ops of the kernel's elements that do the same for all columns of a row.
llvm::DenseSet<mlir::Operation *> findRowUniform(FuncOp kernel);

} // namespace f8c::kernel
