#include "runtime/schedule/Search.h"

#include "runtime/schedule/Shedding.h"

#include <algorithm>
#include <queue>
#include <ranges>
#include <unordered_set>

namespace f8c::runtime {
namespace {

// The search goes by counts instead of a clock, so that it repeats. These count the plan's steps
// over all tries. Single changes matter only in a plan of few steps, so those tries fall with their
// square.
constexpr std::int64_t greedySteps = 40'000, fewestPoints = 24;
constexpr std::int64_t improvingSteps = 120'000, stepsOfSmallPlan = 40;

/// With no more matrices than this, as in one block of a transformer, every choice is tried.
constexpr std::size_t fewMatrices = 14;

std::size_t peakOf(const Candidate &candidate) {
  return candidate.bytes.tape + candidate.bytes.shared + candidate.bytes.scratch;
}

/// Whether `a` is as good as `b` alone, with several tapes, and beside any other layers.
bool covers(const Candidate &a, const Candidate &b) {
  const Footprint &x = a.bytes, &y = b.bytes;
  return a.total.work <= b.total.work && a.total.flops <= b.total.flops && x.tape <= y.tape &&
         peakOf(a) <= peakOf(b);
}

class Search {
public:
  Search(const Flow &flow, const Sizes &sizes, const Costs &costs, Checkpoint policy)
      : flow(flow), sizes(sizes), costs(costs), policy(policy), allowed(flow.allowedBy(policy)),
        steps(std::max<std::int64_t>(std::ssize(flow.plan.steps), 1)) {
    BufferSet isListed(allowed.size());
    for (const Flow::Write &write : std::views::reverse(flow.writes))
      if (const BufferId id = write.buffer; allowed[id] && !flow.isSummary(id) && !isListed[id]) {
        isListed[id] = true;
        matrices.push_back(id);
      }
  }

  std::vector<Candidate> run() && {
    for (const Checkpoint each :
         {Checkpoint::None, Checkpoint::Selective, Checkpoint::Amax, Checkpoint::Full})
      if (each >= policy)
        consider(orderTraining(flow, flow.allowedBy(each)));
    if (matrices.size() <= fewMatrices) {
      BufferSet keepable = allowed;
      tryEverything(keepable, 0);
    } else {
      followGreedyWay();
      improve();
    }
    // Where least is kept, what is joined may make the peak.
    for (const BufferSet &keepable : {flow.allowedBy(std::max(policy, Checkpoint::Amax)),
                                      std::ranges::min(best, {}, peakOf).keep->values})
      add({Schedule(flow, sizes, orderTraining(flow, keepable, /*joins=*/false)), costs,
           /*joins=*/false});
    return std::move(best);
  }

private:
  struct Lead {
    /// The nearest comes first.
    bool operator<(const Lead &other) const { return excess > other.excess; }

    /// Its peak, over the lowest of those that are no dearer.
    double excess;
    Keep keep;
  };

  void consider(Order order) {
    if (tried.insert(order.kept).second)
      add({Schedule(flow, sizes, std::move(order)), costs});
  }

  void add(Candidate candidate) {
    std::size_t lowest = peakOf(candidate);
    bool isCovered = false;
    for (const Candidate &other : best)
      if (other.total.work <= candidate.total.work) {
        lowest = std::min(lowest, peakOf(other));
        isCovered = isCovered || covers(other, candidate);
      }
    leads.push(
        {static_cast<double>(peakOf(candidate)) / static_cast<double>(lowest + 1), candidate.keep});
    if (isCovered)
      return;
    // The policy's own stays.
    std::erase_if(best, [&](const Candidate &other) {
      return &other != best.data() && covers(candidate, other);
    });
    best.push_back(std::move(candidate));
  }

  /// Dropping a value changes what is needed of earlier ones alone, so each choice comes up once.
  void tryEverything(BufferSet &keepable, std::size_t first) {
    Order order = orderTraining(flow, keepable);
    const BufferSet kept = order.kept;
    consider(std::move(order));
    for (std::size_t next = first; next < matrices.size(); ++next)
      if (const BufferId id = matrices[next]; kept[id]) {
        keepable[id] = false;
        tryEverything(keepable, next + 1);
        keepable[id] = true;
      }
  }

  void followGreedyWay() {
    const Order start = orderTraining(flow, allowed);
    const std::vector<Shed> sheds = shedGreedily(flow, sizes, costs, allowed, start);
    std::size_t total = 0;
    for (const Shed &shed : sheds)
      total += sizes.ofBuffers[shed.dropped];
    const std::size_t stride =
        std::max<std::size_t>(total / std::max(greedySteps / steps, fewestPoints), 1);
    BufferSet kept = start.kept;
    for (std::size_t dropped = 0; const Shed &shed : sheds) {
      kept[shed.dropped] = false;
      for (const BufferId id : shed.kept)
        kept[id] = true;
      const std::size_t before = std::exchange(dropped, dropped + sizes.ofBuffers[shed.dropped]);
      if (dropped / stride > before / stride)
        consider(orderTraining(flow, kept));
    }
  }

  /// Tries the choices so far with one matrix more or less, those nearest to the best first.
  void improve() {
    std::int64_t tries =
        improvingSteps * stepsOfSmallPlan / steps / std::max(steps, stepsOfSmallPlan);
    for (; !leads.empty() && tries >= std::ssize(matrices); tries -= std::ssize(matrices)) {
      BufferSet keepable = allowed;
      for (const BufferId id : matrices)
        keepable[id] = leads.top().keep->values[id];
      leads.pop();
      for (const BufferId id : matrices) {
        keepable[id].flip();
        consider(orderTraining(flow, keepable));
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
  /// What there is to choose about, last first.
  std::vector<BufferId> matrices;
  std::vector<Candidate> best;
  std::priority_queue<Lead> leads;
  std::unordered_set<BufferSet> tried;
};

} // namespace

std::vector<Candidate> findCandidates(const Flow &flow, const Sizes &sizes, const Costs &costs,
                                      Checkpoint policy) {
  return Search(flow, sizes, costs, policy).run();
}

} // namespace f8c::runtime
