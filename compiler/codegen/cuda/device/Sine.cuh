/// Sines of angles beyond 2^20. Kernels compute the sines of smaller angles inline, and
/// `sineOfLarge` returns such an angle unchanged. CUDA's own `sinf` would give each kernel a stack
/// frame.
#pragma once

#include "compiler/codegen/cuda/device/Lanes.cuh"

namespace f8c {

/// Returns sin(x + quarterTurns * pi / 2), by Payne-Hanek range reduction. 1 / (2 pi) is split into
/// parts of 28 bits. The product of a float with each part is exact in a double, so whole turns
/// drop out with no error. An infinity gives NaN. The function is rarely called, so it is not
/// inlined.
__device__ __noinline__ float reduceAndSine(float x, int quarterTurns) {
  constexpr double parts[] = {0xa2f9836p-30,  0xe4e4415p-58,  0x29fc275p-86, 0x7d1f534p-114,
                              0xddc0db6p-142, 0x295993cp-170, 0x439041fp-198};
  double turns = quarterTurns, fraction = 0;
  F8C_EACH(i, 7) {
    const double product = x * parts[i], quarters = (product - rint(product)) * 4 + fraction;
    turns += rint(quarters);
    fraction = quarters - rint(quarters);
  }
  // The angle is now within a quarter turn of a multiple of pi, where a Taylor series suffices.
  const double halves = rint((turns + fraction) / 2);
  const double rest = (turns - 2 * halves + fraction) * 0x1.921fb54442d18p+0;
  double series = 1;
  F8C_REPEAT(7, series = 1 - series * rest * rest * (1.0 / ((14 - 2 * i) * (15 - 2 * i))));
  return halves == 2 * rint(halves / 2) ? rest * series : -rest * series;
}

F8C_DEVICE bool isLargeAngle(float x) { return fabsf(x) > 0x1p20f; }

F8C_DEVICE float sineOfLarge(float x, int quarterTurns) {
  return isLargeAngle(x) ? reduceAndSine(x, quarterTurns) : x;
}

F8C_DEVICE Wide sineOfLarge(Wide x, int quarterTurns) {
  bool isAnyLarge = false;
  F8C_REPEAT(lanes, isAnyLarge |= isLargeAngle(x.at[i]));
  if (isAnyLarge)
    F8C_REPEAT(lanes, x.at[i] = sineOfLarge(x.at[i], quarterTurns));
  return x;
}

} // namespace f8c
