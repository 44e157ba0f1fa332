#pragma once

/// Vectorized conversions between f32 and the narrower formats, on the host.

#include "f8c/TensorView.h"
#include "lib/numerics/NumberFormat.h"

namespace f8c {

/// Compiles a function once for each vector width. The dynamic loader picks the clone for this CPU.
#ifndef __SANITIZE_THREAD__
#define F8C_VECTORIZED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
// The loader would run the code that picks a clone before TSan has started.
#define F8C_VECTORIZED
#endif

/// Widens `count` elements of `type`. That is exact, except for integers past 2^24. `from` need not
/// be aligned.
void widen(DType type, const void *from, float *to, std::size_t count);

/// Rounds `count` values to nearest even in `type`: f32, f16 or bf16. Overflow gives infinity. If
/// `type` is an integer type, throws unless it holds every value exactly.
void narrow(DType type, const float *from, void *to, std::size_t count);

} // namespace f8c
