#pragma once

#include "runtime/hal/Backend.h"

namespace f8c::runtime::cpu {

/// Runs a GEMM's epilogue on its f32 product: applies the scales, adds the bias and, when
/// accumulating, the old result, and rounds once. `product` may alias the result.
void finishGemm(const GemmShape &shape, const GemmOperands &operands, const float *product);

} // namespace f8c::runtime::cpu
