#pragma once

#include "compiler/passes/Partition.h"
#include "dialects/Kernel/Kernel.h"

namespace f8c {

/// A group as a kernel, with the values that its refs stand for, in the order of the refs.
struct OutlinedKernel {
  /// Named after what it does, and not yet in any module.
  mlir::OwningOpRef<kernel::FuncOp> function;
  llvm::SetVector<mlir::Value> results, updates, reads;
};

/// Float8 matrices that f8c owns are padded to a multiple of `padding`.
OutlinedKernel outline(const Group &group, int64_t padding);

} // namespace f8c
