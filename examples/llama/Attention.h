#pragma once

#include "examples/llama/Config.h"

#include <complex>
#include <span>
#include <vector>

/// Causal attention with rotary positions, on the host. It stands for the trainer's own kernel, and
/// knows nothing of f8c.
class Attention {
public:
  explicit Attention(const Config &config);

  /// Takes a row of q, k and v for each token, and returns a row of mixed values for each.
  std::vector<float> forward(std::vector<float> input);
  /// The gradient of the last forward call's input, given that of its result.
  std::vector<float> backward(std::span<const float> dMixed) const;

private:
  /// Applies the rotary embedding to q and k: rotates each pair of values by an angle that grows
  /// with its token's position. With `back`, applies the inverse rotation, which is also the
  /// gradient.
  void rotate(std::span<float> rows, bool back) const;

  Config config;
  /// The rotation of each pair of a head, for each position.
  std::vector<std::complex<float>> turns;
  /// Saved for backward: the rotated input, and the attention probabilities.
  std::vector<float> qkv, shares;
};
