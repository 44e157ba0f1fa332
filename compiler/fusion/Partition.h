#pragma once

#include "compiler/fusion/FusionGroup.h"

namespace f8c::compiler {

/// Returns the kernels and runtime calls of an expanded function, in topological order. The IR
/// stays unchanged.
///
/// Roots of one size that share a load, a map or a row reduction share a kernel, unless one depends
/// on the other through a GEMM or a reduction across rows, or they cut the rows into different
/// groups. Without `fuse`, every op except a transient map is a group of its own.
std::vector<FusionGroup> partition(mlir::func::FuncOp function, bool fuse,
                                   const TargetTraits &target);

} // namespace f8c::compiler
