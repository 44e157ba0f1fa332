#include "runtime/memory/Pool.h"

#include <algorithm>
#include <utility>

namespace f8c::runtime {

bool Pool::mayServe(const Block &block, std::size_t bytes, const Use &use) const {
  const bool holdsTapes = contents == Contents::Tapes;
  const bool isOrdered = !block.memory || block.lastUse.stream == use.stream ||
                         (holdsTapes && block.lastUse.layer == use.layer);
  const bool fits = block.memory && block.bytes >= bytes;
  if (!block.isFree || !isOrdered)
    return false;
  if (!block.isPinned)
    return fits || (!use.capture && !stays(block));
  return fits && (!holdsTapes || (use.capture && use.capture == block.owner));
}

bool Pool::mayChangeStream(const Block &block) const {
  const Use &last = block.lastUse;
  return block.isFree && !stays(block) && last.fence &&
         !(reservations && reservations->holdsFor(0, last.stream)) && last.fence->hasPassed() &&
         (!block.earlierFence || block.earlierFence->hasPassed());
}

void Pool::noteUse(Block &block, const Use &use) {
  if (block.lastUse.fence != use.fence)
    block.earlierFence = block.lastUse.fence;
  block.lastUse = use;
}

// The old memory goes first, since there may be no room for both.
void Pool::grow(Block &block, std::size_t bytes) {
  const std::size_t before = std::exchange(block.bytes, 0);
  block.memory = nullptr;
  ++changeCount;
  try {
    block.memory = ledger->allocate(bytes);
  } catch (const Error &) {
    // A reservation may count on it.
    block.memory = before > 0 ? ledger->allocate(before) : nullptr;
    block.bytes = before;
    throw;
  }
  block.bytes = bytes;
}

Pool::Lease Pool::take(std::size_t bytes, const Use &use, std::size_t spareBytes) {
  auto isTooLarge = [&](const Block &block) {
    return !use.capture && !stays(block) && block.bytes > bytes && block.bytes - bytes > spareBytes;
  };
  // Best is the smallest block that fits, and next the largest, which then grows. Among equals, one
  // that is pinned already leaves the others for other captures.
  auto rankOf = [&](const Block &block) {
    const bool fits = block.memory && block.bytes >= bytes;
    return std::tuple(!fits, fits ? block.bytes : bytes - block.bytes, !block.isPinned);
  };
  auto bestOf = [&](auto isEligible) {
    auto found = blocks.end();
    for (auto block = blocks.begin(); block != blocks.end(); ++block)
      if ((found == blocks.end() || rankOf(*block) < rankOf(*found)) && !isTooLarge(*block) &&
          isEligible(*block))
        found = block;
    return found;
  };
  auto best = bestOf([&](const Block &block) { return mayServe(block, bytes, use); });
  if (use.fence && (best == blocks.end() || !best->memory))
    if (const auto other = bestOf([&](const Block &block) { return mayChangeStream(block); });
        other != blocks.end()) {
      best = other;
      best->lastUse.fence = best->earlierFence = nullptr;
    }
  if (best == blocks.end()) {
    if (use.capture)
      return nullptr;
    best = blocks.emplace(blocks.end());
  }
  noteUse(*best, use);
  if (!best->memory || best->bytes < bytes)
    grow(*best, bytes);
  best->isFree = false;
  best->isPinned |= use.capture && contents == Contents::Scratch;
  return {static_cast<std::byte *>(best->memory.get()),
          [this, index = best - blocks.begin()](std::byte *) { blocks[index].isFree = true; }};
}

Pool::Block &Pool::blockOf(const Lease &lease) {
  return *std::ranges::find(blocks, lease.get(),
                            [](const Block &each) { return each.memory.get(); });
}

void Pool::touch(const Lease &lease, const Use &use) {
  Block &block = blockOf(lease);
  noteUse(block, use);
  block.owner = !block.isPinned || block.owner == use.capture ? use.capture : std::nullopt;
  block.isPinned |= use.capture.has_value();
}

bool Pool::wasCaptured() const { return std::ranges::any_of(blocks, &Block::isPinned); }

bool Pool::hasFree(std::size_t bytes, const Use &use) const {
  return std::ranges::any_of(blocks, [&](const Block &block) {
    return block.memory && block.bytes >= bytes && mayServe(block, bytes, use);
  });
}

bool Pool::holdsFor(std::size_t bytes, const void *stream) const {
  return std::ranges::any_of(blocks, [&](const Block &block) {
    return stays(block) && block.bytes >= bytes && block.lastUse.stream == stream;
  });
}

void Pool::endReservations() {
  for (Block &block : blocks)
    block.isReserved = false;
}

void Pool::unpin() {
  for (Block &block : blocks)
    block.isPinned = false;
}

std::size_t Pool::idleBytes() const {
  std::size_t bytes = 0;
  for (const Block &block : blocks)
    bytes += block.isFree && !stays(block) ? block.bytes : 0;
  return bytes;
}

void Pool::freeIdle() {
  for (Block &block : blocks)
    if (block.isFree && !stays(block) && block.memory) {
      block = {};
      ++changeCount;
    }
}

bool Pool::isIdle() const { return std::ranges::all_of(blocks, &Block::isFree); }

} // namespace f8c::runtime
