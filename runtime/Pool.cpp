#include "runtime/Pool.h"

#include <algorithm>

namespace f8c::runtime {

Pool::Lease Pool::take(std::size_t bytes) {
  // Best is the smallest free block that fits, and next the largest free one, which then grows.
  auto best = std::ranges::min_element(blocks, {}, [&](const Block &block) {
    const bool fits = block.bytes >= bytes;
    return std::tuple(!block.isFree, !fits, fits ? block.bytes : bytes - block.bytes);
  });
  if (best == blocks.end() || !best->isFree)
    best = blocks.emplace(blocks.end());
  if (!best->memory || best->bytes < bytes) {
    *best = {};
    *best = {backend.allocate(bytes), bytes};
  }
  best->isFree = false;
  return {static_cast<std::byte *>(best->memory.get()),
          [this, index = best - blocks.begin()](std::byte *) { blocks[index].isFree = true; }};
}

} // namespace f8c::runtime
