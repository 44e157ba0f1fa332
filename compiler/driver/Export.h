#pragma once

#include "compiler/codegen/Target.h"

namespace f8c::compiler {

/// The part of an artifact for one target, less its code, from a module after the plan phase.
std::unique_ptr<format::TargetT> exportPlan(mlir::ModuleOp module, const Target &target);

} // namespace f8c::compiler
