#pragma once

#include "runtime/alloc/BudgetedAllocator.h"
#include "runtime/schedule/Schedule.h"

namespace f8c::runtime {

/// The `Region::Cache` of one layer. Its tapes share one block until the parameters may have
/// changed, and later tapes then get another. Without `ContextOptions::keepCasts` the blocks are
/// empty, since each tape saves casts of its own.
class CastStorage : public BudgetedAllocator::Holder {
public:
  /// A block is idle while only the storage points at it.
  struct Block {
    std::byte *data() const { return static_cast<std::byte *>(memory.get()); }

    DeviceMemory memory;
    std::size_t bytes;
    /// The version of the parameters that the block was last filled from.
    std::uint64_t version;
    /// Each tape that reads the block holds a copy of this, which counts them.
    std::shared_ptr<void> readers = std::make_shared<char>();
  };

  using Holder::Holder;

  /// Returns null if there is no block for the schedule yet, and none may be allocated.
  std::shared_ptr<Block> take(const Schedule &schedule, bool mayAllocate);
  /// Notes that the parameters may have other values from now on, which no earlier tape must see.
  void outdate() { ++version; }
  /// Whether a block that would serve is there and not idle.
  bool isBusy() const;

  std::size_t idleBytes() const override;
  void freeIdle() override;

private:
  bool serves(const Block &block) const;

  std::uint64_t version = 0;
  std::vector<std::shared_ptr<Block>> blocks;
};

} // namespace f8c::runtime
