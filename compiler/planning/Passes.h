#pragma once

#include "dialects/Plan/Plan.h"

namespace f8c::compiler {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "compiler/planning/Passes.h.inc"

} // namespace f8c::compiler
