#pragma once

#include "runtime/memory/Ledger.h"
#include "runtime/schedule/Schedule.h"

namespace f8c::runtime {

/// The kept values of a layer that depend on its parameters alone, such as its weights' casts.
/// Tapes that keep the same ones share one block, which each forward call fills anew, unless the
/// parameters were rebound between them.
class SharedValues : public Ledger::Holder {
public:
  /// It is idle while nothing else points at it.
  struct Block {
    std::byte *data() const { return static_cast<std::byte *>(memory.get()); }

    std::vector<BufferId> ids;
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
  /// Whether a block that would serve for these values is there and not idle.
  bool isBusy(const std::vector<BufferId> &ids) const;

  std::size_t idleBytes() const override;
  void freeIdle() override;

private:
  bool serves(const Block &block, const std::vector<BufferId> &ids) const;

  std::uint64_t version = 0;
  std::vector<std::shared_ptr<Block>> blocks;
};

} // namespace f8c::runtime
