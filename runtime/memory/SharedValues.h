#pragma once

#include "runtime/memory/Ledger.h"
#include "runtime/schedule/Schedule.h"

namespace f8c::runtime {

/// The memory of the weight casts that a layer holds under `ContextOptions::keepCasts`. Tapes share
/// one block until the parameters may have changed, and later ones then get another. Without that
/// option the blocks are empty, since each tape has casts of its own.
class SharedValues : public Ledger::Holder {
public:
  /// It is idle while nothing else points at it.
  struct Block {
    std::byte *data() const { return static_cast<std::byte *>(memory.get()); }

    Memory memory;
    std::size_t bytes;
    /// Of the parameters that it was last filled from.
    std::uint64_t version;
    /// Each of its tapes has a copy of this.
    std::shared_ptr<void> readers = std::make_shared<char>();
  };

  using Holder::Holder;

  /// Null if there is none for the schedule yet, and it may not allocate.
  std::shared_ptr<Block> take(const Schedule &schedule, bool mayAllocate);
  /// The parameters may have other values from now on, which no earlier tape must see.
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
