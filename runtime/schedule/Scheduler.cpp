#include "runtime/schedule/Scheduler.h"

namespace f8c::runtime {
namespace {

/// Enough for the few schedules that a budget gives to like layers, at several sizes.
constexpr std::size_t remembered = 64;

} // namespace

Scheduler::Scheduler(const format::TargetT &target, WorkspaceRule rule, Sharing sharing)
    : flow(target, sharing), rule(std::move(rule)) {
  for (std::size_t policy = 0; policy < keeps.size(); ++policy)
    keeps.at(policy) =
        std::make_shared<Keeping>(Keeping{flow.allowedBy(static_cast<Checkpoint>(policy))});
}

std::shared_ptr<const Schedule> Scheduler::scheduleFor(const Keep &keep, const Extents &extents) {
  for (const auto &[knownKeep, knownExtents, schedule] : schedules)
    if (knownKeep == keep && knownExtents == extents)
      return schedule;
  auto schedule = std::make_shared<const Schedule>(
      flow, Sizes(flow, extents, rule, keep != nullptr),
      keep ? orderTraining(flow, keep->values, keep->joins) : orderInference(flow));
  if (schedules.size() == remembered)
    schedules.pop_back();
  schedules.emplace_front(keep, extents, schedule);
  return schedule;
}

Scheduler::Candidates Scheduler::candidatesFor(Checkpoint policy, const Extents &extents,
                                               bool search) {
  for (const auto &[knownPolicy, knownExtents, wasSearched, candidates] : searches)
    if (knownPolicy == policy && knownExtents == extents && wasSearched == search)
      return candidates;
  const Costs costs(flow, extents.dims);
  auto candidates = std::make_shared<const std::vector<Candidate>>(
      search ? findCandidates(flow, sizesFor(extents), costs, policy)
             : std::vector{Candidate(*scheduleFor(keepOf(policy), extents), costs)});
  if (searches.size() == remembered)
    searches.pop_back();
  searches.emplace_front(policy, extents, search, candidates);
  return candidates;
}

} // namespace f8c::runtime
