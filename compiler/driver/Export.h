#pragma once

#include "compiler/Target.h"

namespace f8c {

/// The part of an artifact for one target, less its code, from a module after the plan phase.
std::unique_ptr<format::TargetT> exportPlan(mlir::ModuleOp module, const Target &target);

} // namespace f8c
