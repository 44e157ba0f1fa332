#include "runtime/alloc/Pool.h"

#include <algorithm>
#include <utility>

namespace f8c::runtime {

bool Pool::mayServe(const Block &block, std::size_t bytes, const Submission &submission) const {
  const bool holdsTapes = contents == Contents::Tapes;
  const bool isOrdered = !block.memory || block.lastSubmission.stream == submission.stream ||
                         (holdsTapes && block.lastSubmission.layer == submission.layer);
  const bool fits = block.memory && block.bytes >= bytes;
  if (!block.isFree || !isOrdered)
    return false;
  if (!block.isPinned)
    return fits || (!submission.capture && !stays(block));
  return fits && (!holdsTapes || (submission.capture && submission.capture == block.owner));
}

bool Pool::mayChangeStream(const Block &block) const {
  const Submission &last = block.lastSubmission;
  return block.isFree && !stays(block) && last.fence &&
         !(reservations && reservations->holdsFor(0, last.stream)) && last.fence->hasPassed() &&
         (!block.earlierFence || block.earlierFence->hasPassed());
}

void Pool::noteSubmission(Block &block, const Submission &submission) {
  if (block.lastSubmission.fence != submission.fence)
    block.earlierFence = block.lastSubmission.fence;
  block.lastSubmission = submission;
}

// The old memory goes first, since there may be no room for both.
void Pool::grow(Block &block, std::size_t bytes) {
  const std::size_t before = std::exchange(block.bytes, 0);
  block.memory = nullptr;
  ++changeCount;
  try {
    block.memory = allocator->allocate(bytes);
  } catch (const Error &) {
    // A reservation may count on the old size.
    block.memory = before > 0 ? allocator->allocate(before) : nullptr;
    block.bytes = before;
    throw;
  }
  block.bytes = bytes;
}

Pool::Lease Pool::take(std::size_t bytes, const Submission &submission, std::size_t spareBytes) {
  auto isTooLarge = [&](const Block &block) {
    return !submission.capture && !stays(block) && block.bytes > bytes &&
           block.bytes - bytes > spareBytes;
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
  auto best = bestOf([&](const Block &block) { return mayServe(block, bytes, submission); });
  if (submission.fence && (best == blocks.end() || !best->memory))
    if (const auto other = bestOf([&](const Block &block) { return mayChangeStream(block); });
        other != blocks.end()) {
      best = other;
      best->lastSubmission.fence = best->earlierFence = nullptr;
    }
  if (best == blocks.end()) {
    if (submission.capture)
      return nullptr;
    best = blocks.emplace(blocks.end());
  }
  noteSubmission(*best, submission);
  if (!best->memory || best->bytes < bytes)
    grow(*best, bytes);
  best->isFree = false;
  best->isPinned |= submission.capture && contents == Contents::Scratch;
  return {static_cast<std::byte *>(best->memory.get()),
          [this, index = best - blocks.begin()](std::byte *) { blocks[index].isFree = true; }};
}

Pool::Block &Pool::blockOf(const Lease &lease) {
  return *std::ranges::find(blocks, lease.get(),
                            [](const Block &each) { return each.memory.get(); });
}

void Pool::touch(const Lease &lease, const Submission &submission) {
  Block &block = blockOf(lease);
  noteSubmission(block, submission);
  block.owner =
      !block.isPinned || block.owner == submission.capture ? submission.capture : std::nullopt;
  block.isPinned |= submission.capture.has_value();
}

bool Pool::wasCaptured() const { return std::ranges::any_of(blocks, &Block::isPinned); }

bool Pool::hasFree(std::size_t bytes, const Submission &submission) const {
  return std::ranges::any_of(blocks, [&](const Block &block) {
    return block.memory && block.bytes >= bytes && mayServe(block, bytes, submission);
  });
}

bool Pool::holdsFor(std::size_t bytes, const void *stream) const {
  return std::ranges::any_of(blocks, [&](const Block &block) {
    return stays(block) && block.bytes >= bytes && block.lastSubmission.stream == stream;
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
