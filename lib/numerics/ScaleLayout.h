#pragma once

#include "lib/support/Shape.h"

#include <compare>

namespace f8c {

/// Where the inverse scales of an operand lie, as `Scales` in Artifact.fbs says.
struct ScaleLayout {
  std::int64_t rows = 0, depth = 0, padding = 1;
  bool byDepth = false, tiled = false, powersOfTwo = false;

  /// Whether the scales change along k, and so cannot wait for the product.
  bool hasBlocks() const { return depth != 0; }

  /// The distances, in f32, from one scale to the next.
  struct Strides {
    std::int64_t row, depth;
  };
  /// For an operand of `count` rows and `k` columns, unless the grid is tiled.
  Strides stridesFor(std::int64_t count, std::int64_t k) const {
    if (!hasBlocks())
      return {rows, 0};
    if (byDepth)
      return {1, roundUp(ceilDiv(count, rows), padding)};
    return {roundUp(ceilDiv(k, depth), padding), 1};
  }

  auto operator<=>(const ScaleLayout &) const = default;
};

} // namespace f8c
