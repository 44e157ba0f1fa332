#include "runtime/schedule/GreedyRemat.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <queue>

namespace f8c::runtime {
namespace {

/// A dropped value is recomputed from values that are saved already, or that are this many times
/// smaller than it and are saved in its place.
constexpr std::size_t farSmaller = 16;

/// Values that are recomputed from each other form a *run*, all of which may be live at once. A
/// long run raises the price of dropping a value next to it, which spreads the saved values out
/// evenly.
class GreedyRemat {
public:
  GreedyRemat(const DependencyGraph &graph, const Sizes &sizes, const CostModel &costs,
              const BufferSet &allowed, const RematPlan &remat)
      : graph(graph), bytes(sizes.ofBuffers), costs(costs), allowed(allowed), saved(remat.saved),
        recomputed(saved.size()), partRuns(graph.parts.size()), leaders(saved.size()),
        runBytes(bytes), readers(saved.size()), seen(saved.size()) {
    std::iota(leaders.begin(), leaders.end(), 0);
    std::vector<BufferId> already;
    for (const std::uint32_t write : remat.backward.writes)
      if (const BufferId id = graph.writes[write].buffer; graph.canRecompute(id))
        already.push_back(id);
    recompute(already);
    for (BufferId id = 0; id < saved.size(); ++id)
      savedBytes += saved[id] ? static_cast<double>(bytes[id]) : 0;
  }

  std::vector<Drop> run() {
    for (BufferId id = 0; id < saved.size(); ++id)
      offer(id);
    std::vector<Drop> drops;
    while (!queue.empty()) {
      const auto [offered, id] = queue.top();
      queue.pop();
      if (!saved[id])
        continue;
      // The price may have risen since the value was offered.
      if (const Move move = weigh(id); move.price > offered)
        queue.emplace(move.price, id);
      else
        drops.push_back(apply(id, move));
    }
    return drops;
  }

private:
  struct Move {
    std::vector<BufferId> recomputed, saved;
    double price = 0;
  };
  /// Among equals the first of the plan goes first, since it would be live longest.
  using Offer = std::pair<double, BufferId>;

  void offer(BufferId id) {
    if (saved[id] && !graph.isSummary(id) && bytes[id] > 0)
      queue.emplace(weigh(id).price, id);
  }

  BufferId leaderOf(BufferId id) {
    while (leaders[id] != id)
      id = leaders[id] = leaders[leaders[id]];
    return id;
  }

  bool isFirstVisit(BufferId id) { return std::exchange(seen[id], visit) != visit; }

  Move weigh(BufferId dropped) {
    Move move{{dropped}, {}};
    seen[dropped] = ++visit;
    double work = 0;
    std::size_t run = 0, added = 0;
    auto joinRun = [&](BufferId id) {
      run += isFirstVisit(leaderOf(id)) ? runBytes[leaderOf(id)] : 0;
    };
    std::ranges::for_each(readers[dropped], joinRun);

    for (std::size_t next = 0; next < move.recomputed.size(); ++next) {
      run += bytes[move.recomputed[next]];
      for (const std::uint32_t write : graph.forwardWritesOf[move.recomputed[next]]) {
        const std::uint32_t part = graph.writes[write].part;
        work += costs.workOfWrite(write) +
                (partRuns[part] ? 0 : costs.workOfPart(part) + costs.workOfLaunch());
        for (const BufferId source : graph.writes[write].sources) {
          if (recomputed[source]) {
            joinRun(source);
          } else if (graph.canRecompute(source) && !saved[source] && isFirstVisit(source)) {
            const bool stays = allowed[source] && (graph.isSummary(source) ||
                                                   bytes[source] * farSmaller <= bytes[dropped]);
            (stays ? move.saved : move.recomputed).push_back(source);
            added += stays ? bytes[source] : 0;
          }
        }
      }
    }
    const auto size = static_cast<double>(bytes[dropped]);
    move.price = work / std::max(size - static_cast<double>(added), 1.0) *
                 (1 + (static_cast<double>(run) / std::sqrt(savedBytes * size)));
    return move;
  }

  void join(BufferId a, BufferId b) {
    a = leaderOf(a);
    b = leaderOf(b);
    if (a != b)
      runBytes[leaders[b] = a] += runBytes[b];
  }

  void recompute(const std::vector<BufferId> &ids) {
    for (const BufferId id : ids)
      recomputed[id] = true;
    for (const BufferId id : ids) {
      for (const BufferId reader : readers[id])
        join(reader, id);
      for (const std::uint32_t write : graph.forwardWritesOf[id]) {
        partRuns[graph.writes[write].part] = true;
        for (const BufferId source : graph.writes[write].sources)
          if (recomputed[source])
            join(source, id);
          else
            readers[source].push_back(id);
      }
    }
  }

  Drop apply(BufferId dropped, const Move &move) {
    saved[dropped] = false;
    recompute(move.recomputed);
    for (const BufferId id : move.saved)
      saved[id] = true;
    for (const BufferId id : move.saved)
      offer(id);
    // The other values of a kernel that now runs anyway have become cheap.
    for (const BufferId id : move.recomputed)
      for (const std::uint32_t write : graph.forwardWritesOf[id]) {
        const DependencyGraph::Part &part = graph.parts[graph.writes[write].part];
        for (std::uint32_t other = part.begin; other < part.end; ++other)
          offer(graph.writes[other].buffer);
      }
    return {dropped, move.saved};
  }

  const DependencyGraph &graph;
  const std::vector<std::size_t> &bytes;
  const CostModel &costs;
  const BufferSet &allowed;
  BufferSet saved, recomputed;
  std::vector<bool> partRuns;
  double savedBytes = 0;
  /// The runs, as disjoint sets.
  std::vector<BufferId> leaders;
  std::vector<std::size_t> runBytes;
  /// For each buffer, the values that are recomputed from it.
  std::vector<std::vector<BufferId>> readers;
  std::vector<std::uint32_t> seen;
  std::uint32_t visit = 0;
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> queue;
};

} // namespace

std::vector<Drop> dropGreedily(const DependencyGraph &graph, const Sizes &sizes,
                               const CostModel &costs, const BufferSet &allowed,
                               const RematPlan &remat) {
  return GreedyRemat(graph, sizes, costs, allowed, remat).run();
}

} // namespace f8c::runtime
