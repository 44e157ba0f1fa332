#pragma once

#include <cstdint>
#include <string>

namespace f8c::test {

/// Parts of transformers, as models from `x` to `y` in bf16. `d` is their width and `h` the hidden
/// one.
enum class Block : std::uint8_t {
  /// RMS norm, SwiGLU, residual.
  Llama,
  /// Layer norm, GELU, biases, residual.
  Gpt2,
  /// One weight for both inputs of a GeGLU, and then a constant, a gain for each column and a
  /// weight for each token.
  PackedGeglu,
  SquaredRelu,
  /// Llama's, with a second norm after the residual.
  NormAtEachEnd,
};

std::string blockText(Block block, std::int64_t d, std::int64_t h, int depth = 1);

} // namespace f8c::test
