#pragma once

#include "runtime/schedule/Curve.h"
#include "runtime/schedule/Scheduler.h"
#include "runtime/shard/ShardedPlan.h"

namespace f8c::runtime {

/// What a context would do with one layer and one tape, for a step with every gradient. It
/// schedules as a call does, but needs no GPU. The target must outlive it.
class Forecast {
public:
  Forecast(const format::TargetT &target, const Dims &dims, Checkpoint policy = Checkpoint::None);
  /// For one rank. The plan must outlive it.
  Forecast(ShardedPlan &sharded, const Dims &dims, const MemoryOptions &options);

  /// From the policy's own schedule down. Its bytes are all that the context holds.
  const std::vector<Point> &curve() const { return points; }
  /// The first point that fits. Throws if none does.
  const Point &choose(std::optional<std::size_t> budget = {}) const;
  std::shared_ptr<const Schedule> scheduleAt(const Point &point);
  /// What backward keeps from forward, with arguments and weight casts but not parameters.
  std::vector<BufferId> savedAt(const Point &point);
  std::size_t savedBytesAt(const Point &point);

  Scheduler scheduler;
  const Costs costs;

private:
  Forecast(const format::TargetT &target, const Dims &dims, Checkpoint policy, Sharing sharing,
           std::size_t moreBytes);

  const Extents extents;
  const Scheduler::Candidates candidates;
  std::vector<Point> points;
};

} // namespace f8c::runtime
