#pragma once

/// compiler/autodiff/ appends the backward pass, by reverse-mode differentiation.
///
/// The backward pass is a `step.backward` region that reads forward values directly. Nothing here
/// decides what is saved and what is recomputed: the runtime does, from the plan. The contributions
/// to a gradient are added in program order, so its bits do not depend on fusion.

#include "dialects/Step/Step.h"

namespace f8c::compiler {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "compiler/autodiff/Passes.h.inc"

} // namespace f8c::compiler
