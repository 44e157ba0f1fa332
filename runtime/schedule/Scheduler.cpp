#include "runtime/schedule/Scheduler.h"

#include "lib/support/Fail.h"

namespace f8c::runtime {
namespace {

/// The size of each cache: enough for the few schedules that a budget gives to identical layers, at
/// several sizes.
constexpr std::size_t remembered = 64;

} // namespace

void checkPolicy(Checkpoint policy) {
  if (policy > Checkpoint::Full)
    fail("there is no checkpoint policy {}", static_cast<int>(policy));
}

Scheduler::Scheduler(const Plan &plan, GemmRules rules, CastPolicy castPolicy)
    : graph(plan, castPolicy), rules(std::move(rules)) {
  for (std::size_t policy = 0; policy < saveSets.size(); ++policy)
    saveSets.at(policy) = std::make_shared<SavedValues>(
        SavedValues{graph.allowedBy(static_cast<Checkpoint>(policy))});
}

std::shared_ptr<const Schedule> Scheduler::scheduleFor(const SaveSet &saved, const CallSize &size) {
  for (const auto &[knownSaved, knownSize, schedule] : schedules)
    if (knownSaved == saved && knownSize == size)
      return schedule;
  auto schedule = std::make_shared<const Schedule>(
      graph, Sizes(graph, size, rules, saved != nullptr),
      saved ? planTraining(graph, saved->values, saved->joins) : planInference(graph));
  if (schedules.size() == remembered)
    schedules.pop_back();
  schedules.emplace_front(saved, size, schedule);
  return schedule;
}

Scheduler::Candidates Scheduler::candidatesFor(Checkpoint policy, const CallSize &size,
                                               bool search) {
  for (const auto &[knownPolicy, knownSize, wasSearched, candidates] : searches)
    if (knownPolicy == policy && knownSize == size && wasSearched == search)
      return candidates;
  const CostModel costs(graph, size.dims, rules);
  auto candidates = std::make_shared<const std::vector<Candidate>>(
      search ? findCandidates(graph, sizesFor(size), costs, policy)
             : std::vector{Candidate(*scheduleFor(saveSetOf(policy), size), costs)});
  if (searches.size() == remembered)
    searches.pop_back();
  searches.emplace_front(policy, size, search, candidates);
  return candidates;
}

} // namespace f8c::runtime
