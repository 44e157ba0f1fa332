#pragma once

/// Observers of a plan's steps: what a context would do with them, and what float8 does to values.
///
/// `DryRun` and `StepAnalysis` use the scheduler, rewrites and cost model that calls use, and need
/// no device. `NumericsObserver` looks at the buffers between the steps of real calls. Nothing here
/// changes what a call computes.

#include "runtime/fsdp/ShardedPlan.h"
#include "runtime/schedule/ParetoFrontier.h"
#include "runtime/schedule/Scheduler.h"

namespace f8c::runtime {

/// Returns the rules of a target whose GEMM library has every mode and refuses nothing.
GemmRules gemmRulesOf(const TargetInfo &target);

/// The schedules that a context with one layer and one tape would choose from, for a training step
/// with every gradient. The plan must outlive it.
class DryRun {
public:
  DryRun(const Plan &plan, const Dims &dims, Checkpoint policy = Checkpoint::None)
      : DryRun(plan, nullptr, dims, {.checkpoint = policy}, gemmRulesOf(plan.target)) {}
  /// For one rank of a group.
  DryRun(ShardedPlan &sharded, const Dims &dims, const MemoryOptions &options)
      : DryRun(sharded.local, &sharded, dims, options, gemmRulesOf(sharded.local.target)) {}
  DryRun(const Plan &plan, ShardedPlan *sharded, const Dims &dims, const MemoryOptions &options,
         GemmRules rules);

  /// Returns the points from the policy's own schedule down, with all the context's memory in each.
  const std::vector<Point> &frontier() const { return points; }
  /// Returns the first point that fits. Throws if none does.
  const Point &choose(std::optional<std::size_t> budget = {}) const;
  std::shared_ptr<const Schedule> scheduleAt(const Point &point);

  /// Returns what backward takes from forward, with arguments and weight casts but not parameters.
  std::vector<BufferId> savedAt(const Point &point);
  std::size_t savedBytesAt(const Point &point);

  Scheduler scheduler;
  const CostModel costs;

private:
  const CallSize size;
  const Scheduler::Candidates candidates;
  std::vector<Point> points;
};

} // namespace f8c::runtime
