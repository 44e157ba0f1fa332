#pragma once

/// Rematerialization and buffer assignment. This folder reaches a device only through `GemmRules`.
/// The same plan, sizes and rules always give the same schedules.
///
/// A `DependencyGraph` and a `SaveSet` give a `RematPlan`, which lists the steps of both passes. A
/// `Schedule` adds a place for each buffer. Under a memory budget, `findCandidates` searches for
/// one layer's best save sets, and `findParetoFrontier` combines those of all layers.

#include "runtime/schedule/Search.h"

#include <deque>
#include <tuple>

namespace f8c::runtime {

/// Throws unless `policy` is one of the enumerators.
void checkPolicy(Checkpoint policy);

/// Makes the schedules of one plan, which must outlive it, and caches the latest. It is not
/// thread-safe.
class Scheduler {
public:
  using Candidates = std::shared_ptr<const std::vector<Candidate>>;

  Scheduler(const Plan &plan, GemmRules rules, CastPolicy castPolicy = CastPolicy::Save);

  const SaveSet &saveSetOf(Checkpoint policy) const {
    return saveSets.at(static_cast<std::size_t>(policy));
  }
  Sizes sizesFor(const CallSize &size) const { return {graph, size, rules}; }
  /// A null `saved` gives the schedule for inference.
  std::shared_ptr<const Schedule> scheduleFor(const SaveSet &saved, const CallSize &size);
  /// Returns what `findCandidates` does or, without a `search`, only the policy's own schedule.
  Candidates candidatesFor(Checkpoint policy, const CallSize &size, bool search);

  const DependencyGraph graph;
  const GemmRules rules;

private:
  std::array<SaveSet, 4> saveSets;
  /// Newest first.
  std::deque<std::tuple<SaveSet, CallSize, std::shared_ptr<const Schedule>>> schedules;
  std::deque<std::tuple<Checkpoint, CallSize, bool, Candidates>> searches;
};

} // namespace f8c::runtime
