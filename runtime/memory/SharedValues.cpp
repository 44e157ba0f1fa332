#include "runtime/memory/SharedValues.h"

#include <algorithm>

namespace f8c::runtime {
namespace {

bool isIdle(const std::shared_ptr<SharedValues::Block> &block) { return block.use_count() == 1; }

} // namespace

bool SharedValues::serves(const Block &block) const {
  return block.bytes == 0 || block.version == version || block.readers.use_count() == 1;
}

std::shared_ptr<SharedValues::Block> SharedValues::take(const Schedule &schedule,
                                                        bool mayAllocate) {
  // The one that was filled last may still be right.
  const std::shared_ptr<Block> *best = nullptr;
  for (const std::shared_ptr<Block> &block : blocks)
    if (serves(*block) && (!best || block->version > (*best)->version))
      best = &block;
  if (best) {
    (*best)->version = version;
    return *best;
  }
  if (!mayAllocate)
    return nullptr;
  freeIdle();
  const std::size_t bytes = schedule.bytes.shared;
  Block block{ledger->allocate(bytes), bytes, version};
  return blocks.emplace_back(std::make_shared<Block>(std::move(block)));
}

bool SharedValues::isBusy() const {
  return std::ranges::any_of(blocks,
                             [&](const auto &block) { return !isIdle(block) && serves(*block); });
}

std::size_t SharedValues::idleBytes() const {
  std::size_t bytes = 0;
  for (const std::shared_ptr<Block> &block : blocks)
    bytes += isIdle(block) ? block->bytes : 0;
  return bytes;
}

void SharedValues::freeIdle() { std::erase_if(blocks, isIdle); }

} // namespace f8c::runtime
