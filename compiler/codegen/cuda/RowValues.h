#pragma once

/// A *row value* is the same all along a row, as a norm's factor or a row's scale is. Four threads
/// compute those of their four rows side by side, before the loop over rows, and share them inside
/// it; see `Tile::ownRow`.

#include "dialects/Kernel/Sweeps.h"

namespace f8c::compiler::cuda {

/// A sweep's ops, divided at the start of its loop over rows.
struct RowValues {
  RowValues(const kernel::Sweep &sweep, const llvm::DenseSet<mlir::Operation *> &rowUniform);

  /// The ops that compute or store row values. A block cast here stands for its scale alone, and is
  /// also among `inLoop`.
  llvm::SmallVector<mlir::Operation *> beforeLoop;
  llvm::SmallVector<mlir::Operation *> inLoop;
  /// The row values that the loop reads, and that differ from row to row.
  llvm::SetVector<mlir::Value> fetched;
};

} // namespace f8c::compiler::cuda
