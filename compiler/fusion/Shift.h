#pragma once

#include "compiler/fusion/OutlinedKernel.h"

namespace f8c::compiler {

/// Turns the offsets of a kernel's narrow windows in a much wider matrix from constants into launch
/// arguments. The many slices of a wide split then share a few kernels, instead of each compiling
/// its own.
void shiftWindows(OutlinedKernel &outlined);

} // namespace f8c::compiler
