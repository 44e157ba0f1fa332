#pragma once

#include "compiler/fusion/FusionGroup.h"

namespace f8c::compiler {

/// The kernels and GEMMs of an expanded function, in an order in which they can run. It does not
/// change the IR.
///
/// Tasks of one size that share a load, a map or a row reduction share a kernel, unless one needs
/// the other's result through a GEMM or a reduction across rows. Unless `fuse`, each op is a group,
/// but for transient maps.
std::vector<FusionGroup> partition(mlir::func::FuncOp function, bool fuse,
                                   const TargetTraits &target);

} // namespace f8c::compiler
