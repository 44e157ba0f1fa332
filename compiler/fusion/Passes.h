#pragma once

#include "dialects/Kernel/Kernel.h"
#include "dialects/Step/Step.h"

namespace f8c::compiler {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "compiler/fusion/Passes.h.inc"

} // namespace f8c::compiler
