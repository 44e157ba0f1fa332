#include "runtime/schedule/Shedding.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <queue>

namespace f8c::runtime {
namespace {

/// A value is made again from what is at hand, or from what is this many times smaller.
constexpr std::size_t farSmaller = 16;

/// Values that are redone from each other form a *run*, which may all be in memory at once. A long
/// run counts against a value, which spreads the kept ones out evenly.
class Shedder {
public:
  Shedder(const Flow &flow, const Sizes &sizes, const Costs &costs, const BufferSet &allowed,
          const Order &order)
      : flow(flow), bytes(sizes.ofBuffers), costs(costs), allowed(allowed), kept(order.kept),
        redone(kept.size()), partRuns(flow.parts.size()), leaders(kept.size()), runBytes(bytes),
        readers(kept.size()), seen(kept.size()) {
    std::iota(leaders.begin(), leaders.end(), 0);
    std::vector<BufferId> already;
    for (const std::uint32_t write : order.backward.writes)
      if (const BufferId id = flow.writes[write].buffer; flow.canRedo(id))
        already.push_back(id);
    redo(already);
    for (BufferId id = 0; id < kept.size(); ++id)
      keptBytes += kept[id] ? static_cast<double>(bytes[id]) : 0;
  }

  std::vector<Shed> run() {
    for (BufferId id = 0; id < kept.size(); ++id)
      offer(id);
    std::vector<Shed> sheds;
    while (!queue.empty()) {
      const auto [offered, id] = queue.top();
      queue.pop();
      if (!kept[id])
        continue;
      // Its price may have risen since.
      if (const Move move = weigh(id); move.price > offered)
        queue.emplace(move.price, id);
      else
        sheds.push_back(apply(id, move));
    }
    return sheds;
  }

private:
  struct Move {
    std::vector<BufferId> redone, kept;
    double price = 0;
  };
  /// Among equals the first of the plan goes first, since it would be held longest.
  using Offer = std::pair<double, BufferId>;

  void offer(BufferId id) {
    if (kept[id] && !flow.isSummary(id) && bytes[id] > 0)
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

    for (std::size_t next = 0; next < move.redone.size(); ++next) {
      run += bytes[move.redone[next]];
      for (const std::uint32_t write : flow.forwardWritesOf[move.redone[next]]) {
        const std::uint32_t part = flow.writes[write].part;
        work += costs.workOfWrite(write) +
                (partRuns[part] ? 0 : costs.workOfPart(part) + costs.workOfLaunch());
        for (const BufferId source : flow.writes[write].sources) {
          if (redone[source]) {
            joinRun(source);
          } else if (flow.canRedo(source) && !kept[source] && isFirstVisit(source)) {
            const bool stays = allowed[source] && (flow.isSummary(source) ||
                                                   bytes[source] * farSmaller <= bytes[dropped]);
            (stays ? move.kept : move.redone).push_back(source);
            added += stays ? bytes[source] : 0;
          }
        }
      }
    }
    const auto size = static_cast<double>(bytes[dropped]);
    move.price = work / std::max(size - static_cast<double>(added), 1.0) *
                 (1 + (static_cast<double>(run) / std::sqrt(keptBytes * size)));
    return move;
  }

  void join(BufferId a, BufferId b) {
    a = leaderOf(a);
    b = leaderOf(b);
    if (a != b)
      runBytes[leaders[b] = a] += runBytes[b];
  }

  void redo(const std::vector<BufferId> &ids) {
    for (const BufferId id : ids)
      redone[id] = true;
    for (const BufferId id : ids) {
      for (const BufferId reader : readers[id])
        join(reader, id);
      for (const std::uint32_t write : flow.forwardWritesOf[id]) {
        partRuns[flow.writes[write].part] = true;
        for (const BufferId source : flow.writes[write].sources)
          if (redone[source])
            join(source, id);
          else
            readers[source].push_back(id);
      }
    }
  }

  Shed apply(BufferId dropped, const Move &move) {
    kept[dropped] = false;
    redo(move.redone);
    for (const BufferId id : move.kept)
      kept[id] = true;
    for (const BufferId id : move.kept)
      offer(id);
    // The other values of a kernel that now runs anyway have become cheap.
    for (const BufferId id : move.redone)
      for (const std::uint32_t write : flow.forwardWritesOf[id]) {
        const Flow::Part &part = flow.parts[flow.writes[write].part];
        for (std::uint32_t other = part.begin; other < part.end; ++other)
          offer(flow.writes[other].buffer);
      }
    return {dropped, move.kept};
  }

  const Flow &flow;
  const std::vector<std::size_t> &bytes;
  const Costs &costs;
  const BufferSet &allowed;
  BufferSet kept, redone;
  std::vector<bool> partRuns;
  double keptBytes = 0;
  /// The runs, as disjoint sets.
  std::vector<BufferId> leaders;
  std::vector<std::size_t> runBytes;
  /// For each buffer, the values that are redone from it.
  std::vector<std::vector<BufferId>> readers;
  std::vector<std::uint32_t> seen;
  std::uint32_t visit = 0;
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> queue;
};

} // namespace

std::vector<Shed> shedGreedily(const Flow &flow, const Sizes &sizes, const Costs &costs,
                               const BufferSet &allowed, const Order &order) {
  return Shedder(flow, sizes, costs, allowed, order).run();
}

} // namespace f8c::runtime
