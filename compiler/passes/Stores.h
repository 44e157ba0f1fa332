#pragma once

#include "compiler/passes/TaskGroup.h"

namespace f8c {

/// Decides what passes through memory between `groups`, which are in order and cover `ops`. A map
/// that several need is computed in each, unless storing it moves fewer bytes.
void chooseStores(llvm::ArrayRef<mlir::Operation *> ops, std::vector<TaskGroup> &groups);

} // namespace f8c
