#pragma once

/// Each function writes a GEMM's operand exactly in a wider type, times any block scales.

#include "runtime/hal/Backend.h"

namespace f8c::runtime::cpu {

void widenToF32(const Operand &from, void *to);

/// These two take float8, and need AVX-512. For bf16, any scales must be powers of two.
void widenToBF16(const Operand &from, void *to);
/// In the layout in which oneDNN's kernels read their right operand. A panel has the first 4 bytes
/// of each of 64 rows, then the next 4, and so on, with zeros up to a multiple of 64 bytes.
void widenToPanels(const Operand &from, void *to, DType type);

} // namespace f8c::runtime::cpu
