#pragma once

#include "compiler/codegen/Target.h"
#include "lib/plan/Plan.h"

namespace f8c::compiler {

/// Translates a scheduled module's `plan.program` into a linked plan. With `withNotes`, each step
/// also gets what `f8c explain` says about it.
Plan exportPlan(mlir::ModuleOp module, const Target &target, bool withNotes = false);

} // namespace f8c::compiler
