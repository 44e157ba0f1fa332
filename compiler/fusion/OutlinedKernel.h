#pragma once

#include "dialects/Kernel/Kernel.h"

namespace f8c::compiler {

/// A fusion group as a kernel, with the operands that its launch must pass.
struct OutlinedKernel {
  /// Named after what it computes, and not yet in any module.
  mlir::OwningOpRef<kernel::FuncOp> function;
  /// The function's values behind the kernel's refs, in order. The launch defines `results`, and
  /// writes `updates` in place.
  llvm::SetVector<mlir::Value> results, updates;
  llvm::SmallVector<mlir::Value> reads;
  /// The values of the kernel's size arguments.
  llvm::SmallVector<mlir::Attribute> extents;
};

} // namespace f8c::compiler
