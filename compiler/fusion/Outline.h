#pragma once

#include "compiler/fusion/FusionGroup.h"
#include "dialects/Kernel/Kernel.h"

namespace f8c::compiler {

/// A group as a kernel, with the values that its refs stand for, in the order of the refs.
struct OutlinedKernel {
  /// Named after what it does, and not yet in any module.
  mlir::OwningOpRef<kernel::FuncOp> function;
  llvm::SetVector<mlir::Value> results, updates, reads;
  llvm::SmallVector<mlir::Attribute> extents;
};

/// `written` collects what kernels write; a later one that writes the same value updates it.
OutlinedKernel outline(const FusionGroup &group, const TargetTraits &target,
                       llvm::DenseSet<mlir::Value> &written);

} // namespace f8c::compiler
