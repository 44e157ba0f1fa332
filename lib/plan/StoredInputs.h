#pragma once

#include "lib/plan/Plan.h"

namespace f8c {

/// A float8 argument or parameter that a GEMM takes, and the argument or parameter with its scales.
struct StoredInput {
  BufferId codes, scales;
  /// Whether a kernel computes the GEMM's scales from `scales`, which may then be reciprocals.
  bool isComputed;
  /// Whether a GEMM relies on every scale being a power of two.
  bool powersOfTwo;
};

/// Lists the operands of `f8.dequantize`, once for each GEMM that applies their scales. Scales that
/// depend on no input or on several are left out.
std::vector<StoredInput> findStoredInputs(const Plan &plan);

} // namespace f8c
