#pragma once

#include <cstdint>

/// Keeps the loss's scale as large as it can be without an overflow, so that small gradients
/// survive in f16. Gradients in bf16 have enough range without it.
struct LossScaler {
  void record(bool overflowed) {
    if (overflowed) {
      scale /= 2;
      calmSteps = 0;
    } else if (++calmSteps == patience) {
      scale *= 2;
      calmSteps = 0;
    }
  }

  /// Each doubling risks an overflow, which costs a step, so it should be rare.
  static constexpr std::int32_t patience = 2000;

  float scale = 65536;
  std::int32_t calmSteps = 0;
};
