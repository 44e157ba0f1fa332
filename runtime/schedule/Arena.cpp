#include "runtime/schedule/Arena.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

namespace f8c::runtime {
namespace {

/// A set of bytes, as sorted ranges that do not touch.
class ByteSet {
public:
  void add(std::size_t begin, std::size_t end) {
    const auto first = std::ranges::lower_bound(ranges, begin, {}, &Range::end);
    const auto last = std::ranges::upper_bound(first, ranges.end(), end, {}, &Range::begin);
    if (first == last) {
      ranges.insert(first, {begin, end});
      return;
    }
    *first = {std::min(begin, first->begin), std::max(end, std::prev(last)->end)};
    ranges.erase(std::next(first), last);
  }

  /// The lowest offset from `offset` on at which `bytes` overlap none of the set.
  std::size_t findGap(std::size_t offset, std::size_t bytes) const {
    for (auto range = std::ranges::upper_bound(ranges, offset, {}, &Range::end);
         range != ranges.end() && range->begin < offset + bytes; ++range)
      offset = range->end;
    return offset;
  }

  bool isEmpty() const { return ranges.empty(); }

private:
  struct Range {
    std::size_t begin, end;
  };
  std::vector<Range> ranges;
};

/// The bytes of the tenures that have their places, in a segment tree over time. Neighbours merge,
/// so thousands of tenures that are live at once need not be visited one by one.
class Placed {
public:
  explicit Placed(std::span<const Tenure> all) {
    for (const Tenure &tenure : all)
      leaves = std::max(leaves, std::bit_ceil(std::size_t{tenure.last} + 1));
    nodes.resize(2 * leaves);
  }

  void add(const Tenure &tenure) {
    const std::size_t end = tenure.offset + tenure.bytes;
    visit(tenure, [&](std::size_t node, bool isCovered) {
      nodes[node].sometime.add(tenure.offset, end);
      if (isCovered)
        nodes[node].throughout.add(tenure.offset, end);
    });
  }

  /// Adds sets whose union is the bytes of all that share some time with `tenure`.
  void findRivals(const Tenure &tenure, std::vector<const ByteSet *> &sets) const {
    visit(tenure, [&](std::size_t node, bool isCovered) {
      if (const ByteSet &set = isCovered ? nodes[node].sometime : nodes[node].throughout;
          !set.isEmpty())
        sets.push_back(&set);
    });
  }

private:
  /// Calls `use` for the largest nodes whose time `tenure` covers, and for those above them.
  template <typename Use>
  void visit(const Tenure &tenure, const Use &use) const {
    visit(tenure, use, 1, 0, leaves);
  }

  template <typename Use>
  static void visit(const Tenure &tenure, const Use &use, std::size_t node, std::size_t begin,
                    std::size_t end) {
    if (tenure.last < begin || end <= tenure.first)
      return;
    const bool isCovered = tenure.first <= begin && end - 1 <= tenure.last;
    use(node, isCovered);
    if (isCovered)
      return;
    const std::size_t middle = (begin + end) / 2;
    visit(tenure, use, 2 * node, begin, middle);
    visit(tenure, use, (2 * node) + 1, middle, end);
  }

  /// Of the tenures that `visit` brings to a node: all, and those that cover its time.
  struct Node {
    ByteSet sometime, throughout;
  };
  std::size_t leaves = 1;
  std::vector<Node> nodes;
};

} // namespace

// The largest go first, each to the lowest gap that holds it, and the small ones fill what is left.
std::size_t pack(std::span<Tenure> tenures, std::size_t fenceBegin, std::size_t fenceEnd) {
  std::vector<Tenure *> waiting;
  waiting.reserve(tenures.size());
  for (Tenure &tenure : tenures)
    waiting.push_back(&tenure);
  std::ranges::sort(waiting, {},
                    [](const Tenure *tenure) { return std::pair(~tenure->bytes, tenure); });

  Placed placed(tenures);
  ByteSet fence;
  fence.add(fenceBegin, fenceEnd);
  std::vector<const ByteSet *> taken;
  std::size_t end = fenceEnd;
  for (Tenure *tenure : waiting) {
    taken.assign(1, &fence);
    placed.findRivals(*tenure, taken);
    // The sets take turns, until all in a row have left the offset alone.
    for (std::size_t turn = 0, agreed = 0; agreed < taken.size(); ++turn) {
      const std::size_t gap = taken[turn % taken.size()]->findGap(tenure->offset, tenure->bytes);
      agreed = gap == std::exchange(tenure->offset, gap) ? agreed + 1 : 1;
    }
    placed.add(*tenure);
    end = std::max(end, tenure->offset + tenure->bytes);
  }
  return end;
}

} // namespace f8c::runtime
