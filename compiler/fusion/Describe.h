#pragma once

/// What people are told about a kernel.

#include "compiler/fusion/FusionGroup.h"

namespace f8c::compiler {

/// Such as `silu_mulf_amax_cast`.
std::string nameOf(const FusionGroup &group);
/// Those of all that it computes, fused.
mlir::Location locationOf(const FusionGroup &group);
/// Why what it writes has to reach memory. None for a GEMM.
llvm::SmallVector<llvm::StringRef> whyItEnds(const FusionGroup &group);

} // namespace f8c::compiler
