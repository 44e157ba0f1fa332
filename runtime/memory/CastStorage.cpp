#include "runtime/memory/CastStorage.h"

#include <algorithm>

namespace f8c::runtime {
namespace {

bool isIdle(const std::shared_ptr<CastStorage::Block> &block) { return block.use_count() == 1; }

} // namespace

bool CastStorage::serves(const Block &block) const {
  return block.bytes == 0 || block.version == version || block.readers.use_count() == 1;
}

std::shared_ptr<CastStorage::Block> CastStorage::take(const Schedule &schedule, bool mayAllocate) {
  // The block that was filled last is best, since its casts may still be valid.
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
  const std::size_t bytes = schedule.bytes.cache;
  Block block{allocator->allocate(bytes), bytes, version};
  return blocks.emplace_back(std::make_shared<Block>(std::move(block)));
}

bool CastStorage::isBusy() const {
  return std::ranges::any_of(blocks,
                             [&](const auto &block) { return !isIdle(block) && serves(*block); });
}

std::size_t CastStorage::idleBytes() const {
  std::size_t bytes = 0;
  for (const std::shared_ptr<Block> &block : blocks)
    bytes += isIdle(block) ? block->bytes : 0;
  return bytes;
}

void CastStorage::freeIdle() { std::erase_if(blocks, isIdle); }

} // namespace f8c::runtime
