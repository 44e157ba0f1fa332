#pragma once

/// compiler/quantize/ expands each linear layer's recipe into explicit amax, scale, cast and GEMM
/// ops, and every elementwise op into a `step.map`. No recipe and no `f8` op remains.
///
/// Fusion relies on three properties of the result:
///
///   - A value is cast once for each configuration and layout, and in the pass that defines it.
///     A value that is float8 already is not cast at all (see StoredOperands.h).
///   - Only kernels read views, which have moved as near to the loads as they can (see Views.h and
///     Reshapes.h).
///   - Each result and gradient is a value of its own, which nothing else reads.

#include "compiler/support/TargetTraits.h"
#include "dialects/Step/Step.h"

namespace f8c::compiler {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "compiler/quantize/Passes.h.inc"

} // namespace f8c::compiler
