#pragma once

#include "runtime/hal/Backend.h"

namespace f8c::runtime::cpu {

/// Turns an f32 product into the GEMM's result: its scales, its bias, what the result held if it
/// accumulates, and one rounding. The product may be the result itself.
void finishGemm(const GemmShape &shape, const GemmOperands &operands, const float *product);

} // namespace f8c::runtime::cpu
