#pragma once

#include "runtime/memory/Ledger.h"
#include "runtime/schedule/Schedule.h"

namespace f8c::runtime {

/// The kept values of a layer that depend on its parameters alone, such as its weights' casts.
/// Tapes that keep the same ones share one block, which each forward call fills anew.
class SharedValues : public Ledger::Holder {
public:
  /// It is idle while nothing else points at it.
  struct Block {
    std::vector<BufferId> ids;
    Memory memory;
    std::size_t bytes;
  };

  using Holder::Holder;

  /// Null if there is none for the schedule yet, and it may not allocate.
  std::shared_ptr<Block> take(const Schedule &schedule, bool mayAllocate);
  /// Whether a block of these values is there and not idle.
  bool isBusy(const std::vector<BufferId> &ids) const;

  std::size_t idleBytes() const override;
  void freeIdle() override;

private:
  std::vector<std::shared_ptr<Block>> blocks;
};

} // namespace f8c::runtime
