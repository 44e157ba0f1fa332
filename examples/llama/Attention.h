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
  /// Turns each pair of values in q and k by an angle that grows with its token's position, or
  /// turns it back, which is also the gradient.
  void rotate(std::span<float> rows, bool back) const;

  Config config;
  /// For each position, the turn of each pair of a head.
  std::vector<std::complex<float>> turns;
  /// What backward needs: the turned input, and how much each token heeds each one up to it.
  std::vector<float> qkv, shares;
};
