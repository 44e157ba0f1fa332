#pragma once

#include "compiler/fusion/FusionGroup.h"

namespace f8c::compiler {

/// Decides which maps are materialized between `groups`, which are in topological order and cover
/// `ops`. A map that several groups need is recomputed in each, unless storing it moves fewer
/// bytes. The choice is greedy, one map at a time, so it can miss stores that pay only together.
void chooseMaterialization(llvm::ArrayRef<mlir::Operation *> ops, std::vector<FusionGroup> &groups);

} // namespace f8c::compiler
