#pragma once

#include "compiler/fusion/FusionGroup.h"
#include "compiler/fusion/OutlinedKernel.h"

namespace f8c::compiler {

/// Lowers `group` to a kernel, and leaves the function unchanged. Groups must be outlined in order.
/// `written` accumulates the values that they write, so that a second writer of a value, such as a
/// recast or another piece of a concat, updates it in place.
OutlinedKernel outline(const FusionGroup &group, const TargetTraits &target,
                       llvm::DenseSet<mlir::Value> &written);

} // namespace f8c::compiler
