#include "runtime/memory/Ledger.h"

#include <fmt/format.h>

namespace f8c::runtime {

void failOverBudget(std::size_t budget, std::size_t smallest, std::string_view advice) {
  throw BudgetError(
      fmt::format("nothing fits a memory budget of {}; the smallest budget that would is {} "
                  "bytes ({}){}",
                  spellBytes(budget), smallest, spellBytes(smallest), advice),
      smallest);
}

Ledger::Holder::Holder(std::shared_ptr<Ledger> owner)
    : ledger(std::move(owner)), position(ledger->holders.insert(ledger->holders.end(), this)) {}

Ledger::Holder::~Holder() { ledger->holders.erase(position); }

Memory Ledger::allocate(std::size_t bytes) {
  bytes = aligned(bytes);
  if (limit && use.bytes + bytes > *limit) {
    while (busyBytes() + bytes > *limit)
      if (!evict())
        throw NoRoom(
            fmt::format("a memory budget of {} has no room for {} more, beside the {} in use",
                        spellBytes(*limit), spellBytes(bytes), spellBytes(busyBytes())));
    // What is still wanted comes back within a step, and what is stale does not.
    freeIdle();
  }
  const std::shared_ptr<void> memory = device.backend().allocate(bytes);
  use.bytes += bytes;
  use.peakBytes = std::max(use.peakBytes, use.bytes);
  return {memory.get(), [self = shared_from_this(), owned = memory, bytes](void *) mutable {
            owned.reset();
            self->use.bytes -= bytes;
          }};
}

std::size_t Ledger::busyBytes() const {
  std::size_t bytes = use.bytes;
  for (const Holder *holder : holders)
    bytes -= holder->idleBytes();
  return bytes;
}

void Ledger::freeIdle() {
  for (Holder *holder : holders)
    holder->freeIdle();
}

bool Ledger::evict() {
  bool any = false;
  for (Holder *holder : holders)
    any |= holder->evict();
  return any;
}

} // namespace f8c::runtime
