#pragma once

/// Functions that convert a GEMM's operand exactly to a wider type, and apply any block scales.

#include "runtime/hal/Backend.h"

namespace f8c::runtime::cpu {

void widenToF32(const Operand &from, void *to);

/// `widenToBF16` and `widenToPanels` take float8, and need AVX-512. For a bf16 result, any scales
/// must be powers of two.
void widenToBF16(const Operand &from, void *to);
/// Writes the packed layout in which oneDNN's kernels read their right operand. A *panel* holds 64
/// rows: the first 4 bytes of each, then the next 4, and so on. Rows are padded with zeros to a
/// multiple of 64 bytes.
void widenToPanels(const Operand &from, void *to, DType type);

} // namespace f8c::runtime::cpu
