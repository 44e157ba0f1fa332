#pragma once

#include "dialects/Step/Step.h"

namespace f8c::compiler {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "compiler/input/Passes.h.inc"

/// Reports the first thing in a model that f8c cannot compile.
mlir::LogicalResult checkModel(mlir::ModuleOp module);

} // namespace f8c::compiler
