#pragma once

/// The compiler's explanation of a model, as the runtime would schedule it.

#include "compiler/driver/Explain.h"
#include "f8c/Memory.h"
#include "f8c/Sharding.h"

namespace f8c::cli {

/// A value that backward takes from forward.
struct ValueReport {
  std::string name;
  std::size_t bytes;
  /// An amax, a scale or a norm's sum.
  bool isSummary;
};

struct PointReport {
  std::size_t peakBytes, savedBytes;
  std::int64_t repeatedGemms;
  /// As shares of the step that recomputes nothing.
  double addedFlops, addedWork;
};

struct Account {
  /// Throws if nothing fits the budget, unless it is to come `asCloseAsPossible`. With `ranks`, it
  /// is for the first of them, whose shards are full.
  Account(const compiler::Explanation &explanation, const MemoryOptions &options,
          std::optional<int> ranks, const ShardingOptions &sharding,
          bool asCloseAsPossible = false);

  std::vector<compiler::StepReport> steps;
  std::vector<ValueReport> kept, redone;
  /// From the policy's own schedule down.
  std::vector<PointReport> curve;
  /// The position on it of the schedule above.
  std::size_t chosen;
};

} // namespace f8c::cli
