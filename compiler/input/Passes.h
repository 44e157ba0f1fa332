#pragma once

/// compiler/input/ reads a model, checks it, and flattens it to matrices.
///
/// This is the only folder that sees untrusted input. `Source` bounds what the parser may spend,
/// and `checkModel` refuses whatever a later pass cannot compile, with an error at the user's own
/// line. A model that passes must compile without any further error, with one exception: whether a
/// GEMM can take an `f8.dequantize` is checked by `f8-expand`, once it is known which GEMMs the
/// gradients need.

#include "dialects/Step/Step.h"

namespace f8c::compiler {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "compiler/input/Passes.h.inc"

/// Reports the first thing in a model that f8c cannot compile.
mlir::LogicalResult checkModel(mlir::ModuleOp module);
/// Refuses the attributes of `op`, and of a function's arguments and results, that look like
/// misspellings of f8c's own.
mlir::LogicalResult checkAttributesOf(mlir::Operation *op);

} // namespace f8c::compiler
