#pragma once

#include "runtime/hal/NormJobs.h"

#include <span>

namespace f8c::runtime::cpu {

/// Implements `BuiltinKernels::sumSquares`.
void sumSquares(std::span<const SquaresJob> jobs, double *slots, const float *flag, NormPart *to);

} // namespace f8c::runtime::cpu
