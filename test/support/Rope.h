#pragma once

#include "test/support/CheckedModel.h"

#include <cstdint>
#include <string>

namespace f8c::test {

struct RopeSizes {
  std::int64_t heads, headSize;
  /// Whether the pairs that turn are neighbours, instead of half a head apart.
  bool isInterleaved = false;
  bool hasNorm = true;
};

/// RoPE in bf16, from `x` and the frozen `cos` and `sin` to `y`, which has a dimension for the
/// heads. With a `recipe`, a linear layer with the weight `w` comes first.
std::string ropeText(const RopeSizes &sizes, const std::string &recipe = "");

struct RopeCase {
  std::string name;
  std::int64_t heads, size;
  /// The columns of each head that turn.
  std::int64_t turning;
  bool isInterleaved;
};

/// Gives an empty `model` a norm for each head and then RoPE, in f32, on batches of sequences.
void buildRope(CheckedModel &model, const RopeCase &rope);

} // namespace f8c::test
