#include "runtime/schedule/Search.h"

#include "lib/Shape.h"
#include "runtime/schedule/Shedding.h"

#include <algorithm>
#include <unordered_set>

namespace f8c::runtime {
namespace {

/// The search goes by counts instead of a clock, so that it repeats. It lays out about this many
/// steps along the greedy way, at no fewer points than given here, and then as many to improve on
/// it.
constexpr std::int64_t greedySteps = 50'000, fewestPoints = 24, improvingSteps = 20'000;

/// Whether `a` is as good as `b` alone, with several tapes, and beside any other layers.
bool covers(const Candidate &a, const Candidate &b) {
  const Footprint &x = a.bytes, &y = b.bytes;
  return a.total.work <= b.total.work && a.total.flops <= b.total.flops && x.tape <= y.tape &&
         x.tape + x.shared <= y.tape + y.shared &&
         x.tape + x.shared + x.scratch <= y.tape + y.shared + y.scratch;
}

class Search {
public:
  Search(const Flow &flow, const Sizes &sizes, const Costs &costs, Checkpoint policy)
      : flow(flow), sizes(sizes), costs(costs), policy(policy), allowed(flow.allowedBy(policy)),
        steps(std::max<std::int64_t>(std::ssize(flow.plan.steps), 1)) {}

  std::vector<Candidate> run() && {
    for (const Checkpoint each :
         {Checkpoint::None, Checkpoint::Selective, Checkpoint::Amax, Checkpoint::Full})
      if (each >= policy)
        consider(flow.allowedBy(each));
    followGreedyWay();
    improve();

    std::vector<Candidate> best;
    for (Entry &entry : entries)
      if (best.empty() || !entry.isCovered)
        best.push_back(std::move(entry.candidate));
    return best;
  }

private:
  struct Entry {
    Candidate candidate;
    bool isCovered = false;
  };

  void consider(const BufferSet &keepable) {
    Order order = orderTraining(flow, keepable);
    if (!tried.insert(order.kept).second)
      return;
    Candidate candidate(Schedule(flow, sizes, std::move(order)), costs);
    if (std::ranges::any_of(entries, [&](const Entry &entry) {
          return !entry.isCovered && covers(entry.candidate, candidate);
        }))
      return;
    for (Entry &entry : entries)
      entry.isCovered = entry.isCovered || covers(candidate, entry.candidate);
    entries.push_back({std::move(candidate)});
  }

  void followGreedyWay() {
    const Order start = orderTraining(flow, allowed);
    const std::vector<Shed> sheds = shedGreedily(flow, sizes, costs, allowed, start);
    const std::int64_t stride =
        ceilDiv(std::ssize(sheds), std::max(greedySteps / steps, fewestPoints));
    BufferSet kept = start.kept;
    for (std::int64_t done = 0; const Shed &shed : sheds) {
      kept[shed.dropped] = false;
      for (const BufferId id : shed.kept)
        kept[id] = true;
      if (++done % stride == 0)
        consider(kept);
    }
  }

  /// Tries each of the best with one matrix more or less, and then those that come of it.
  void improve() {
    const BufferSet &summaries = flow.allowedBy(Checkpoint::Amax);
    std::int64_t tries = improvingSteps / steps;
    for (std::size_t next = 0; next < entries.size(); ++next) {
      if (entries[next].isCovered)
        continue;
      BufferSet keepable = *entries[next].candidate.kept;
      for (BufferId id = 0; id < keepable.size(); ++id)
        keepable[id] = keepable[id] || (allowed[id] && summaries[id]);
      for (BufferId id = 0; id < keepable.size(); ++id) {
        if (!allowed[id] || summaries[id])
          continue;
        if (tries-- == 0)
          return;
        keepable[id].flip();
        consider(keepable);
        keepable[id].flip();
      }
    }
  }

  const Flow &flow;
  const Sizes &sizes;
  const Costs &costs;
  const Checkpoint policy;
  const BufferSet &allowed;
  const std::int64_t steps;
  std::vector<Entry> entries;
  std::unordered_set<BufferSet> tried;
};

} // namespace

std::vector<Candidate> findCandidates(const Flow &flow, const Sizes &sizes, const Costs &costs,
                                      Checkpoint policy) {
  return Search(flow, sizes, costs, policy).run();
}

} // namespace f8c::runtime
