#include "runtime/schedule/Arena.h"

#include <algorithm>
#include <vector>

namespace f8c::runtime {

// The largest go first, each to the lowest gap that holds it, and the small ones fill what is left.
std::size_t pack(std::span<Tenure> tenures, std::size_t fenceBegin, std::size_t fenceEnd) {
  std::vector<Tenure *> waiting;
  waiting.reserve(tenures.size());
  for (Tenure &tenure : tenures)
    waiting.push_back(&tenure);
  std::ranges::stable_sort(waiting, std::greater(), &Tenure::bytes);

  std::vector<Tenure> placed = {{fenceEnd - fenceBegin, 0, UINT32_MAX, fenceBegin}};
  placed.reserve(tenures.size() + 1);
  std::size_t end = fenceEnd;
  for (Tenure *tenure : waiting) {
    std::size_t offset = tenure->offset;
    for (const Tenure &other : placed) {
      if (other.offset >= offset + tenure->bytes)
        break;
      if (other.first <= tenure->last && tenure->first <= other.last)
        offset = std::max(offset, other.offset + other.bytes);
    }
    tenure->offset = offset;
    placed.insert(std::ranges::upper_bound(placed, offset, {}, &Tenure::offset), *tenure);
    end = std::max(end, offset + tenure->bytes);
  }
  return end;
}

} // namespace f8c::runtime
