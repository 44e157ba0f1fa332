#include "runtime/Pool.h"

#include "f8c/Error.h"

#include <algorithm>
#include <utility>

namespace f8c::runtime {

bool Pool::mayServe(const Block &block, std::size_t bytes, const Use &use) const {
  const bool holdsTapes = contents == Contents::Tapes, isPinned = block.turn != 0;
  const bool isOrdered =
      block.lastUse.stream == use.stream || (holdsTapes && block.lastUse.layer == use.layer);
  const bool fits = block.memory && block.bytes >= bytes;
  if (use.isCaptured)
    return block.isFree && isOrdered && fits;
  return block.isFree && isOrdered && (!isPinned || (fits && !holdsTapes));
}

// The old memory goes first, since there may be no room for both.
void Pool::grow(Block &block, std::size_t bytes) {
  const std::size_t before = std::exchange(block.bytes, 0);
  block.memory = nullptr;
  try {
    block.memory = backend.allocate(bytes);
  } catch (const Error &) {
    // A reservation may count on it.
    block.memory = before > 0 ? backend.allocate(before) : nullptr;
    block.bytes = before;
    throw;
  }
  block.bytes = bytes;
  ++allocationCount;
}

Pool::Lease Pool::take(std::size_t bytes, const Use &use) {
  // Best is the smallest block that fits, and next the largest, which then grows.
  auto best = std::ranges::min_element(blocks, {}, [&](const Block &block) {
    const bool fits = block.bytes >= bytes;
    return std::tuple(!mayServe(block, bytes, use), !fits, fits ? block.bytes : bytes - block.bytes,
                      block.turn);
  });
  if (best == blocks.end() || !mayServe(*best, bytes, use)) {
    if (use.isCaptured)
      return nullptr;
    best = blocks.emplace(blocks.end());
  }
  best->lastUse = use;
  if (!best->memory || best->bytes < bytes)
    grow(*best, bytes);
  best->isFree = false;
  best->turn = use.isCaptured ? ++turns : best->turn;
  return {static_cast<std::byte *>(best->memory.get()),
          [this, index = best - blocks.begin()](std::byte *) { blocks[index].isFree = true; }};
}

void Pool::touch(const Lease &lease, const Use &use) {
  std::ranges::find(blocks, lease.get(), [](const Block &block) {
    return block.memory.get();
  })->lastUse = use;
}

bool Pool::isIdle() const { return std::ranges::all_of(blocks, &Block::isFree); }

} // namespace f8c::runtime
