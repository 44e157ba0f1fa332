#pragma once

/// compiler/planning/ turns a fused function into a `plan.program`: a buffer for each stored value,
/// and the ordered steps over those buffers. Horizontal fusion then merges small launches.
///
/// The runtime relies on the order of the buffers. Arguments come first and keep their positions,
/// then results and gradients, then scaling state, and temporaries last. Only the temporaries
/// depend on fusion, so a fused plan and its unfused plan for reports can share everything else.

#include "dialects/Kernel/Kernel.h"
#include "dialects/Plan/Plan.h"

namespace f8c::compiler {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "compiler/planning/Passes.h.inc"

} // namespace f8c::compiler
