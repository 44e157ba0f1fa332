#include "runtime/memory/SharedValues.h"

#include <algorithm>

namespace f8c::runtime {
namespace {

bool isIdle(const std::shared_ptr<SharedValues::Block> &block) { return block.use_count() == 1; }

} // namespace

std::shared_ptr<SharedValues::Block> SharedValues::take(const Schedule &schedule,
                                                        bool mayAllocate) {
  for (const std::shared_ptr<Block> &block : blocks)
    if (block->ids == schedule.sharedValues)
      return block;
  if (!mayAllocate)
    return nullptr;
  freeIdle();
  const std::size_t bytes = schedule.bytes.shared;
  Block block{schedule.sharedValues, ledger->allocate(bytes), bytes};
  return blocks.emplace_back(std::make_shared<Block>(std::move(block)));
}

bool SharedValues::isBusy(const std::vector<BufferId> &ids) const {
  return std::ranges::any_of(
      blocks, [&](const auto &block) { return !isIdle(block) && block->ids == ids; });
}

std::size_t SharedValues::idleBytes() const {
  std::size_t bytes = 0;
  for (const std::shared_ptr<Block> &block : blocks)
    bytes += isIdle(block) ? block->bytes : 0;
  return bytes;
}

void SharedValues::freeIdle() { std::erase_if(blocks, isIdle); }

} // namespace f8c::runtime
