#pragma once

#include "runtime/schedule/Search.h"

#include <deque>

namespace f8c::runtime {

/// Makes the schedules of one plan, and remembers the latest.
class Scheduler {
public:
  using Candidates = std::shared_ptr<const std::vector<Candidate>>;

  /// The target must outlive it.
  Scheduler(const format::TargetT &target, WorkspaceRule rule,
            Sharing sharing = Sharing::AsPolicySays);

  const Keep &keepOf(Checkpoint policy) const { return keeps.at(static_cast<std::size_t>(policy)); }
  Sizes sizesFor(const Extents &extents) const { return {flow, extents, rule}; }
  std::shared_ptr<const Schedule> scheduleFor(const Keep &keep, const Extents &extents);
  /// As `findCandidates` gives them, or without a `search` only the first.
  Candidates candidatesFor(Checkpoint policy, const Extents &extents, bool search);

  const Flow flow;

private:
  const WorkspaceRule rule;
  std::array<Keep, 4> keeps;
  /// Newest first.
  std::deque<std::tuple<Keep, Extents, std::shared_ptr<const Schedule>>> schedules;
  std::deque<std::tuple<Checkpoint, Extents, bool, Candidates>> searches;
};

} // namespace f8c::runtime
