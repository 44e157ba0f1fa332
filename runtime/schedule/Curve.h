#pragma once

#include "runtime/schedule/Search.h"

namespace f8c::runtime {

/// One layer's part in a budget.
struct Demand {
  /// That of a layer which does not train.
  static Demand nothing();

  std::span<const Candidate> candidates;
  /// How many of its tapes are alive at once.
  std::size_t tapes = 1;
};

/// A candidate for each of some layers.
struct Point {
  /// All their tapes and shared values, and the scratch memory that they take turns in.
  std::size_t bytes = 0;
  Costs::Total total;
  std::vector<std::uint32_t> choices;
};

/// Memory against work, from the point with the first candidate of each layer on. Each point takes
/// less memory than the last, and no less work.
std::vector<Point> findCurve(std::span<const Demand> demands);

} // namespace f8c::runtime
