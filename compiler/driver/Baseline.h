#pragma once

/// The models that the tools compare a float8 model with.

#include "f8c/Compiler.h"

namespace f8c::compiler {

/// Returns the function that `options` choose, with every linear layer under the recipe `none`.
/// Each gradient keeps the type that the model and `options` give it. An operand that is
/// float8 already becomes wide and loses its scale, so the result is for costs and not for values.
ModelText withoutFloat8(const ModelText &model, const CompileOptions &options);

/// Returns `withoutFloat8` with bf16 operands in every GEMM. All f16 tensors become bf16, and so do
/// all tensors of a model that has only f32 ones. A mixed-precision model keeps its f32 tensors,
/// such as master weights, and rounds those that a linear layer takes.
ModelText bf16Baseline(const ModelText &model, const CompileOptions &options);

} // namespace f8c::compiler
