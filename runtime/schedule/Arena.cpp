#include "runtime/schedule/Arena.h"

#include <algorithm>
#include <array>
#include <vector>

namespace f8c::runtime {
namespace {

using Range = std::pair<std::size_t, std::size_t>;

/// The tenures that have their places. Most are short, so they are filed by period.
class Placed {
public:
  explicit Placed(std::span<const Tenure> all) {
    for (const Tenure &tenure : all)
      period = std::max<std::uint32_t>(period, (tenure.last / files.size()) + 1);
  }

  void add(const Tenure &tenure) {
    for (std::uint32_t file = tenure.first / period; file <= tenure.last / period; ++file)
      files.at(file).push_back(&tenure);
  }

  /// Adds the bytes of each that shares some time with `tenure`.
  void findRivals(const Tenure &tenure, std::vector<Range> &ranges) const {
    std::uint32_t unseen = 0;
    for (std::uint32_t file = tenure.first / period; file <= tenure.last / period;
         unseen = ++file * period)
      for (const Tenure *other : files.at(file))
        if (other->first >= unseen && other->first <= tenure.last && tenure.first <= other->last)
          ranges.emplace_back(other->offset, other->offset + other->bytes);
  }

private:
  std::array<std::vector<const Tenure *>, 32> files;
  std::uint32_t period = 1;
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
  std::vector<Range> taken;
  std::size_t end = fenceEnd;
  for (Tenure *tenure : waiting) {
    taken.assign(1, {fenceBegin, fenceEnd});
    placed.findRivals(*tenure, taken);
    std::ranges::sort(taken);
    for (const auto &[begin, past] : taken)
      if (begin < tenure->offset + tenure->bytes)
        tenure->offset = std::max(tenure->offset, past);
    placed.add(*tenure);
    end = std::max(end, tenure->offset + tenure->bytes);
  }
  return end;
}

} // namespace f8c::runtime
