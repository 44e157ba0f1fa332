#pragma once

#include "dialects/Step/Step.h"

namespace f8c::compiler {

/// Builds a combine as one map that adds a `step.gather` for each of a token's choices.
///
/// A gather reads memory. If a few maps compute the input for the combine alone, as when the
/// router's weights multiply it, they are applied to the gathered rows instead, and their result is
/// never stored.
mlir::Value expandCombine(step::CombineOp combine);

} // namespace f8c::compiler
