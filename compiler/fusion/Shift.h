#pragma once

#include "compiler/fusion/Outline.h"

namespace f8c::compiler {

/// Lets each launch say where a kernel's narrow windows lie in a much wider matrix. The slices of a
/// split into many then share a few kernels, where each would otherwise be compiled by itself.
void shiftWindows(OutlinedKernel &outlined);

} // namespace f8c::compiler
