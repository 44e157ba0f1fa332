#include "runtime/Pool.h"

#include "f8c/Error.h"

#include <algorithm>
#include <utility>

namespace f8c::runtime {

bool Pool::mayServe(const Block &block, std::size_t bytes, const Use &use) const {
  const bool holdsTapes = contents == Contents::Tapes;
  const bool isOrdered =
      block.lastUse.stream == use.stream || (holdsTapes && block.lastUse.layer == use.layer);
  const bool fits = block.memory && block.bytes >= bytes;
  if (!block.isFree || !isOrdered)
    return false;
  if (!block.isPinned)
    return fits || !use.capture;
  return fits && (!holdsTapes || (use.capture && use.capture == block.owner));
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
  // Best is the smallest block that fits, and next the largest, which then grows. Among equals, one
  // that is pinned already leaves the others for other captures.
  auto best = std::ranges::min_element(blocks, {}, [&](const Block &block) {
    const bool fits = block.bytes >= bytes;
    return std::tuple(!mayServe(block, bytes, use), !fits, fits ? block.bytes : bytes - block.bytes,
                      !block.isPinned);
  });
  if (best == blocks.end() || !mayServe(*best, bytes, use)) {
    if (use.capture)
      return nullptr;
    best = blocks.emplace(blocks.end());
  }
  best->lastUse = use;
  if (!best->memory || best->bytes < bytes)
    grow(*best, bytes);
  best->isFree = false;
  best->isPinned |= use.capture && contents == Contents::Scratch;
  return {static_cast<std::byte *>(best->memory.get()),
          [this, index = best - blocks.begin()](std::byte *) { blocks[index].isFree = true; }};
}

void Pool::touch(const Lease &lease, const Use &use) {
  Block &block =
      *std::ranges::find(blocks, lease.get(), [](const Block &each) { return each.memory.get(); });
  block.lastUse = use;
  block.owner = !block.isPinned || block.owner == use.capture ? use.capture : std::nullopt;
  block.isPinned |= use.capture.has_value();
}

bool Pool::wasCaptured() const { return std::ranges::any_of(blocks, &Block::isPinned); }

bool Pool::isIdle() const { return std::ranges::all_of(blocks, &Block::isFree); }

} // namespace f8c::runtime
