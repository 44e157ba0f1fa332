#pragma once

#include "f8c/Memory.h"
#include "f8c/Sharding.h"
#include "lib/plan/StepReport.h"

namespace f8c::runtime {

/// A value that backward takes from forward.
struct ValueReport {
  std::string name;
  std::size_t bytes;
  /// Whether the value is an amax, a scale or a norm's sum.
  bool isSummary;
};

/// A point on the frontier of memory against work.
struct PointReport {
  std::size_t peakBytes, savedBytes;
  std::int64_t repeatedGemms;
  /// As shares of a training step that recomputes nothing.
  double addedFlops, addedWork;
};

struct AnalysisOptions {
  MemoryOptions memory = {};
  /// If set, the analysis is for the first of this many ranks, whose shards are full.
  std::optional<int> ranks = {};
  ShardingOptions sharding = {};
  /// Takes the smallest schedule if none fits the budget, instead of throwing.
  bool asCloseAsPossible = false;
  /// By default, those of the plan's target.
  std::optional<GemmRules> rules = {};
};

/// What a steady training step of one layer does, for `f8c explain`.
struct StepAnalysis {
  StepAnalysis(const Plan &plan, const Dims &dims, const AnalysisOptions &options);

  /// In the order in which they run.
  std::vector<StepReport> steps;
  /// The text of each plan that those steps come from, under a title.
  std::string plans;
  std::vector<ValueReport> saved, recomputed;
  /// From the policy's own schedule down.
  std::vector<PointReport> frontier;
  /// The position on the frontier of the schedule that the rest describes.
  std::size_t chosen;
};

} // namespace f8c::runtime
