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

  /// Returns the lowest offset, from `offset` on, at which a range of `bytes` overlaps none of the
  /// set.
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

/// The bytes of the live intervals placed so far, in a segment tree over time. Adjacent ranges
/// merge, so thousands of intervals that are live at once need not be visited one by one.
class Placed {
public:
  explicit Placed(std::span<const LiveInterval> all) {
    for (const LiveInterval &interval : all)
      leaves = std::max(leaves, std::bit_ceil(std::size_t{interval.last} + 1));
    nodes.resize(2 * leaves);
  }

  void add(const LiveInterval &interval) {
    const std::size_t end = interval.offset + interval.bytes;
    visit(interval, [&](std::size_t node, bool isCovered) {
      nodes[node].sometime.add(interval.offset, end);
      if (isCovered)
        nodes[node].throughout.add(interval.offset, end);
    });
  }

  /// Appends sets whose union is the bytes of all placed intervals that overlap `interval` in time.
  void findConflicts(const LiveInterval &interval, std::vector<const ByteSet *> &sets) const {
    visit(interval, [&](std::size_t node, bool isCovered) {
      if (const ByteSet &set = isCovered ? nodes[node].sometime : nodes[node].throughout;
          !set.isEmpty())
        sets.push_back(&set);
    });
  }

private:
  /// Calls `use(node, isCovered)` for the largest nodes that `interval` covers, and for their
  /// ancestors. Node 1 is the root, and the children of node i are 2i and 2i + 1.
  template <typename Use>
  void visit(const LiveInterval &interval, const Use &use) const {
    const std::size_t begin = leaves + interval.first, end = leaves + interval.last + 1;
    for (std::size_t left = begin, right = end; left < right; left /= 2, right /= 2) {
      if (left % 2 == 1)
        use(left++, true);
      if (right % 2 == 1)
        use(--right, true);
    }
    // The ancestors are the nodes that have `begin` or `end` strictly inside them.
    for (unsigned level = 1; (leaves >> level) != 0; ++level) {
      const std::size_t left = begin >> level, right = end >> level;
      const bool splitsLeft = (left << level) != begin;
      if (splitsLeft)
        use(left, false);
      if ((right << level) != end && !(splitsLeft && right == left))
        use(right, false);
    }
  }

  /// `sometime` has the bytes of every interval that `visit` brought to this node. `throughout` has
  /// the bytes of the intervals that cover the node's whole time span.
  struct Node {
    ByteSet sometime, throughout;
  };
  std::size_t leaves = 1;
  std::vector<Node> nodes;
};

} // namespace

// First fit, in order of decreasing size: each interval takes the lowest gap that holds it.
std::size_t pack(std::span<LiveInterval> intervals, std::size_t fenceBegin, std::size_t fenceEnd) {
  std::vector<LiveInterval *> waiting;
  waiting.reserve(intervals.size());
  for (LiveInterval &interval : intervals)
    waiting.push_back(&interval);
  std::ranges::sort(waiting, {}, [](const LiveInterval *interval) {
    return std::pair(~interval->bytes, interval);
  });

  Placed placed(intervals);
  ByteSet fence;
  fence.add(fenceBegin, fenceEnd);
  std::vector<const ByteSet *> taken;
  std::size_t end = fenceEnd;
  for (LiveInterval *interval : waiting) {
    taken.assign(1, &fence);
    placed.findConflicts(*interval, taken);
    // Raise the offset past each set in turn, until a full round leaves it unchanged.
    for (std::size_t turn = 0, agreed = 0; agreed < taken.size(); ++turn) {
      const std::size_t gap =
          taken[turn % taken.size()]->findGap(interval->offset, interval->bytes);
      agreed = gap == std::exchange(interval->offset, gap) ? agreed + 1 : 1;
    }
    placed.add(*interval);
    end = std::max(end, interval->offset + interval->bytes);
  }
  return end;
}

} // namespace f8c::runtime
