#include "runtime/schedule/ParetoFrontier.h"

#include "lib/support/Shape.h"

#include <algorithm>
#include <ranges>

namespace f8c::runtime {
namespace {

/// Added work is quantized to this many levels over its range, and choices on one level count as
/// equally costly.
constexpr std::size_t workLevels = 1024;
/// A bound on the number of scratch limits tried, times the number of layers.
constexpr std::int64_t layerRounds = 512;

/// The saving in modelled work, as a fraction of the least total work, that justifies more FLOPs.
constexpr double clearSaving = 0.015;

/// A multiple-choice knapsack over the layers, solved by dynamic programming. Tapes add up, but the
/// layers share their scratch memory, so it is solved once for each limit on scratch memory.
class Knapsack {
public:
  explicit Knapsack(std::span<const Demand> demands) : demands(demands) {
    for (const Demand &demand : demands) {
      const auto [least, most] = std::ranges::minmax(
          demand.candidates |
          std::views::transform([](const Candidate &candidate) { return candidate.total.work; }));
      leastWork.push_back(least);
      baseWork += least;
      unit += (most - least) / workLevels;
    }
  }

  std::vector<Point> run() {
    std::vector<std::size_t> limits;
    for (const Demand &demand : demands)
      for (const Candidate &candidate : demand.candidates)
        limits.push_back(candidate.bytes.scratch);
    std::ranges::sort(limits, std::greater());
    limits.erase(std::ranges::unique(limits).begin(), limits.end());
    const std::int64_t stride = ceilDiv(std::ssize(limits) * std::ssize(demands), layerRounds);
    for (std::size_t i = 0; i < limits.size(); i += stride)
      solve(limits[i]);
    return takeFrontier();
  }

private:
  /// A partial solution: a candidate for each of the first few layers, linked through `parent`.
  struct Node {
    std::size_t bytes() const { return heldBytes + scratch; }

    std::size_t heldBytes = 0, scratch = 0;
    double addedWork = 0, flops = 0;
    std::uint32_t parent = 0, choice = 0;
  };

  Node extend(std::uint32_t parent, std::size_t layer, std::uint32_t choice) const {
    const Node &node = nodes[parent];
    const auto &[saved, bytes, total] = demands[layer].candidates[choice];
    return {node.heldBytes + (demands[layer].tapes * bytes.tape) + bytes.cache,
            std::max(node.scratch, bytes.scratch),
            node.addedWork + (total.work - leastWork[layer]),
            node.flops + total.flops,
            parent,
            choice};
  }

  /// Returns a layer's candidates that are within the scratch limit, and that keep less memory than
  /// every cheaper candidate.
  std::vector<std::uint32_t> choicesOf(std::size_t layer, std::size_t scratchLimit) const {
    std::vector<Node> alone;
    for (std::uint32_t choice = 0; choice < demands[layer].candidates.size(); ++choice)
      if (const Node node = extend(0, layer, choice); node.scratch <= scratchLimit)
        alone.push_back(node);
    std::ranges::sort(alone, {}, [](const Node &node) {
      return std::tuple(node.addedWork, node.heldBytes, node.choice);
    });
    std::vector<std::uint32_t> choices;
    for (std::size_t least = SIZE_MAX; const Node &node : alone)
      if (node.heldBytes < least) {
        least = node.heldBytes;
        choices.push_back(node.choice);
      }
    return choices;
  }

  /// Adds the layers one by one. After each, only the node that keeps the least memory survives at
  /// each level of work.
  void solve(std::size_t scratchLimit) {
    std::vector<std::uint32_t> front = {0};
    for (std::size_t layer = 0; layer < demands.size(); ++layer) {
      levels.assign(workLevels + 2, {.heldBytes = SIZE_MAX});
      for (const std::uint32_t choice : choicesOf(layer, scratchLimit)) {
        for (const std::uint32_t parent : front) {
          const Node node = extend(parent, layer, choice);
          Node &best =
              levels[node.addedWork > 0 ? 1 + static_cast<std::size_t>(node.addedWork / unit) : 0];
          if (std::tie(node.heldBytes, node.addedWork) < std::tie(best.heldBytes, best.addedWork))
            best = node;
        }
      }
      front.clear();
      for (std::size_t least = SIZE_MAX; const Node &node : levels)
        if (node.heldBytes < least) {
          least = node.heldBytes;
          front.push_back(nodes.size());
          nodes.push_back(node);
        }
    }
    ends.insert(ends.end(), front.begin(), front.end());
  }

  Point pointAt(std::uint32_t end) const {
    Point point{nodes[end].bytes(), {}, std::vector<std::uint32_t>(demands.size())};
    for (std::size_t layer = demands.size(); layer-- > 0; end = nodes[end].parent) {
      point.choices[layer] = nodes[end].choice;
      const CostModel::Total &total = demands[layer].candidates[nodes[end].choice].total;
      point.total.work += total.work;
      point.total.flops += total.flops;
    }
    return point;
  }

  /// Whether `a` is faster than `b`. Work is only modelled and FLOPs are exact, so a node with more
  /// FLOPs must save at least `clearSaving`.
  bool isBetter(const Node &a, const Node &b) const {
    return b.addedWork - a.addedWork > (a.flops > b.flops ? clearSaving * baseWork : 0);
  }

  std::vector<Point> takeFrontier() {
    std::uint32_t start = 0;
    for (std::size_t layer = 0; layer < demands.size(); ++layer) {
      nodes.push_back(extend(start, layer, 0));
      start = nodes.size() - 1;
    }
    std::ranges::sort(ends, {}, [&](std::uint32_t end) {
      return std::tuple(nodes[end].bytes(), nodes[end].addedWork, nodes[end].flops, end);
    });
    const Node &first = nodes[start];
    std::vector<Point> frontier;
    const Node *last = nullptr;
    for (const std::uint32_t end : ends) {
      const Node &node = nodes[end];
      if (node.bytes() < first.bytes() && node.addedWork >= first.addedWork &&
          (!last || isBetter(node, *last))) {
        frontier.push_back(pointAt(end));
        last = &node;
      }
    }
    frontier.push_back(pointAt(start));
    std::ranges::reverse(frontier);
    return frontier;
  }

  const std::span<const Demand> demands;
  std::vector<double> leastWork;
  double baseWork = 0, unit = 0;
  std::vector<Node> nodes = {Node()}, levels;
  /// The nodes with a choice for every layer.
  std::vector<std::uint32_t> ends;
};

} // namespace

Demand Demand::nothing() {
  static const Candidate empty;
  return {{&empty, 1}};
}

std::vector<Point> findParetoFrontier(std::span<const Demand> demands) {
  return Knapsack(demands).run();
}

} // namespace f8c::runtime
