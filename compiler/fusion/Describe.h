#pragma once

/// A kernel's name, location and reasons, as `f8c explain` and profilers show them.

#include "compiler/fusion/FusionGroup.h"

namespace f8c::compiler {

/// Returns the kernel's name, made of its maps and then its roots: `silu_mulf_amax_cast`.
std::string nameOf(const FusionGroup &group);
/// Returns the fused location of all the ops that the kernel computes.
mlir::Location locationOf(const FusionGroup &group);
/// Returns why the kernel's results must reach memory, and why it refused any root. A runtime call
/// has no reasons.
llvm::SmallVector<llvm::StringRef> whyItEnds(const FusionGroup &group);

} // namespace f8c::compiler
