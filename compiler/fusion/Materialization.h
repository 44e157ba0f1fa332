#pragma once

#include "compiler/fusion/FusionGroup.h"

namespace f8c::compiler {

/// Decides what passes through memory between `groups`, which are in order and cover `ops`. A map
/// that several need is computed in each, unless storing it moves fewer bytes.
void chooseMaterialization(llvm::ArrayRef<mlir::Operation *> ops, std::vector<FusionGroup> &groups);

} // namespace f8c::compiler
