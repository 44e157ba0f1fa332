#pragma once

#include "runtime/schedule/Search.h"

namespace f8c::runtime {

/// What one layer asks of a memory budget.
struct Demand {
  /// Returns the demand of a layer that does not train.
  static Demand nothing();

  std::span<const Candidate> candidates;
  /// How many of the layer's tapes are alive at once.
  std::size_t tapes = 1;
};

/// A choice of one candidate for each layer.
struct Point {
  /// The sum of the layers' tapes and caches, plus the largest scratch memory, which they share.
  std::size_t bytes = 0;
  CostModel::Total total;
  std::vector<std::uint32_t> choices;
};

/// Solves the multiple-choice knapsack over the layers for every budget at once. The first point
/// has the first candidate of each layer. Each later point takes less memory, and no less work.
std::vector<Point> findParetoFrontier(std::span<const Demand> demands);

} // namespace f8c::runtime
