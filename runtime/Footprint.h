#pragma once

#include "lib/Plan.h"

namespace f8c::runtime {

/// The memory of one training step of one layer, with every gradient.
struct Footprint {
  /// What backward keeps from forward, with arguments and weight casts but not parameters.
  std::size_t saved = 0;
  /// The most that f8c itself holds: a tape, the weight casts, and scratch memory for either phase.
  std::size_t peak = 0;
};

/// It lays memory out as a call would, but needs no GPU.
Footprint footprintOf(const format::TargetT &target, const Dims &dims);

} // namespace f8c::runtime
