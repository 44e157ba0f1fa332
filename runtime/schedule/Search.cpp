#include "runtime/schedule/Search.h"

#include "runtime/schedule/GreedyRemat.h"

#include <algorithm>
#include <queue>
#include <ranges>
#include <unordered_set>

namespace f8c::runtime {
namespace {

// The search is bounded by counts instead of a clock, so that its result repeats. Each bound is a
// number of plan steps, summed over all schedules tried. Changing one matrix matters only in a
// small plan, so the number of such tries falls with the square of the plan's size.
constexpr std::int64_t greedySteps = 40'000, fewestPoints = 24;
constexpr std::int64_t improvingSteps = 120'000, stepsOfSmallPlan = 40;

/// With no more matrices than this, as in one block of a transformer, every choice is tried.
constexpr std::size_t fewMatrices = 14;

std::size_t peakOf(const Candidate &candidate) {
  return candidate.bytes.tape + candidate.bytes.cache + candidate.bytes.scratch;
}

/// Whether `a` dominates `b`: for one tape, for several, and beside any other layers.
bool dominates(const Candidate &a, const Candidate &b) {
  const Footprint &x = a.bytes, &y = b.bytes;
  return a.total.work <= b.total.work && a.total.flops <= b.total.flops && x.tape <= y.tape &&
         peakOf(a) <= peakOf(b);
}

class Search {
public:
  Search(const DependencyGraph &graph, const Sizes &sizes, const CostModel &costs,
         Checkpoint policy)
      : graph(graph), sizes(sizes), costs(costs), policy(policy), allowed(graph.allowedBy(policy)),
        steps(std::max<std::int64_t>(std::ssize(graph.plan.steps), 1)) {
    BufferSet isListed(allowed.size());
    for (const DependencyGraph::Write &write : std::views::reverse(graph.writes))
      if (const BufferId id = write.buffer; allowed[id] && !graph.isSummary(id) && !isListed[id]) {
        isListed[id] = true;
        matrices.push_back(id);
      }
  }

  std::vector<Candidate> run() && {
    for (const Checkpoint each :
         {Checkpoint::None, Checkpoint::Selective, Checkpoint::Amax, Checkpoint::Full})
      if (each >= policy)
        consider(planTraining(graph, graph.allowedBy(each)));
    if (matrices.size() <= fewMatrices) {
      BufferSet savable = allowed;
      tryEverything(savable, 0);
    } else {
      followGreedyRemat();
      improve();
    }
    // Where least is saved, values that are recomputed early may make the peak.
    for (const BufferSet &savable : {graph.allowedBy(std::max(policy, Checkpoint::Amax)),
                                     std::ranges::min(best, {}, peakOf).saved->values})
      add({Schedule(graph, sizes, planTraining(graph, savable, /*joins=*/false)), costs,
           /*joins=*/false});
    return std::move(best);
  }

private:
  struct Lead {
    /// The lead with the least excess comes first.
    bool operator<(const Lead &other) const { return excess > other.excess; }

    /// The candidate's peak, over the lowest peak of the candidates that cost no more work.
    double excess;
    SaveSet saved;
  };

  void consider(RematPlan remat) {
    if (tried.insert(remat.saved).second)
      add({Schedule(graph, sizes, std::move(remat)), costs});
  }

  void add(Candidate candidate) {
    std::size_t lowest = peakOf(candidate);
    bool isDominated = false;
    for (const Candidate &other : best)
      if (other.total.work <= candidate.total.work) {
        lowest = std::min(lowest, peakOf(other));
        isDominated = isDominated || dominates(other, candidate);
      }
    leads.push({static_cast<double>(peakOf(candidate)) / static_cast<double>(lowest + 1),
                candidate.saved});
    if (isDominated)
      return;
    // The first candidate is the policy's own schedule, and always stays.
    std::erase_if(best, [&](const Candidate &other) {
      return &other != best.data() && dominates(candidate, other);
    });
    best.push_back(std::move(candidate));
  }

  /// Tries every save set. Dropping a value changes only which earlier values are needed, so each
  /// set comes up once.
  void tryEverything(BufferSet &savable, std::size_t first) {
    RematPlan remat = planTraining(graph, savable);
    const BufferSet saved = remat.saved;
    consider(std::move(remat));
    for (std::size_t next = first; next < matrices.size(); ++next)
      if (const BufferId id = matrices[next]; saved[id]) {
        savable[id] = false;
        tryEverything(savable, next + 1);
        savable[id] = true;
      }
  }

  void followGreedyRemat() {
    const RematPlan start = planTraining(graph, allowed);
    const std::vector<Drop> drops = dropGreedily(graph, sizes, costs, allowed, start);
    std::size_t total = 0;
    for (const Drop &drop : drops)
      total += sizes.ofBuffers[drop.dropped];
    const std::size_t stride =
        std::max<std::size_t>(total / std::max(greedySteps / steps, fewestPoints), 1);
    BufferSet saved = start.saved;
    for (std::size_t dropped = 0; const Drop &drop : drops) {
      saved[drop.dropped] = false;
      for (const BufferId id : drop.saved)
        saved[id] = true;
      const std::size_t before = std::exchange(dropped, dropped + sizes.ofBuffers[drop.dropped]);
      if (dropped / stride > before / stride)
        consider(planTraining(graph, saved));
    }
  }

  /// A local search: saves one matrix more or fewer than a candidate, the most promising first.
  void improve() {
    std::int64_t tries =
        improvingSteps * stepsOfSmallPlan / steps / std::max(steps, stepsOfSmallPlan);
    for (; !leads.empty() && tries >= std::ssize(matrices); tries -= std::ssize(matrices)) {
      BufferSet savable = allowed;
      for (const BufferId id : matrices)
        savable[id] = leads.top().saved->values[id];
      leads.pop();
      for (const BufferId id : matrices) {
        savable[id].flip();
        consider(planTraining(graph, savable));
        savable[id].flip();
      }
    }
  }

  const DependencyGraph &graph;
  const Sizes &sizes;
  const CostModel &costs;
  const Checkpoint policy;
  const BufferSet &allowed;
  const std::int64_t steps;
  /// The matrices that may be saved or recomputed, from the end of the plan back.
  std::vector<BufferId> matrices;
  std::vector<Candidate> best;
  std::priority_queue<Lead> leads;
  std::unordered_set<BufferSet> tried;
};

} // namespace

std::vector<Candidate> findCandidates(const DependencyGraph &graph, const Sizes &sizes,
                                      const CostModel &costs, Checkpoint policy) {
  return Search(graph, sizes, costs, policy).run();
}

} // namespace f8c::runtime
