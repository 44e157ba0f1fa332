#include "runtime/alloc/BudgetedAllocator.h"

#include "lib/support/Fail.h"
#include "lib/support/Shape.h"

namespace f8c::runtime {

void failOverBudget(std::size_t budget, std::size_t smallest, std::string_view advice) {
  throw BudgetError(
      fmt::format("nothing fits a memory budget of {}; the smallest budget that would is {} "
                  "bytes ({}){}",
                  spellBytes(budget), smallest, spellBytes(smallest), advice),
      smallest);
}

BudgetedAllocator::Holder::Holder(std::shared_ptr<BudgetedAllocator> owner)
    : allocator(std::move(owner)),
      position(allocator->holders.insert(allocator->holders.end(), this)) {}

BudgetedAllocator::Holder::~Holder() { allocator->holders.erase(position); }

DeviceMemory BudgetedAllocator::allocate(std::size_t bytes) {
  bytes = aligned(bytes);
  if (limit && use.bytes + bytes > *limit) {
    while (busyBytes() + bytes > *limit)
      if (!evict())
        throw NoRoom(
            fmt::format("a memory budget of {} has no room for {} more, beside the {} in use",
                        spellBytes(*limit), spellBytes(bytes), spellBytes(busyBytes())));
    // All idle memory goes: what is still wanted is allocated again within a step, and what is
    // stale never is.
    freeIdle();
  }
  const std::shared_ptr<void> memory =
      callers ? askAllocator(bytes) : backendOf(device).allocate(bytes);
  ++allocations;
  use.bytes += bytes;
  use.peakBytes = std::max(use.peakBytes, use.bytes);
  return {memory.get(), [self = shared_from_this(), owned = memory, bytes](void *) mutable {
            owned.reset();
            self->use.bytes -= bytes;
          }};
}

DeviceMemory BudgetedAllocator::askAllocator(std::size_t bytes) const {
  std::shared_ptr<void> owner;
  try {
    // Pools tell their blocks apart by address, so none may be empty.
    owner = callers(std::max<std::size_t>(bytes, alignment));
  } catch (const std::exception &error) {
    failOutOfMemory("the context's allocator cannot give {}: {}", spellBytes(bytes), error.what());
  }
  if (!owner)
    failOutOfMemory("the context's allocator cannot give {}", spellBytes(bytes));
  if (reinterpret_cast<std::uintptr_t>(owner.get()) % alignment != 0)
    fail("expected the context's allocator to align to {} bytes, but got the address {}", alignment,
         owner.get());
  return backendOf(device).adopt(std::move(owner));
}

std::size_t BudgetedAllocator::busyBytes() const {
  std::size_t bytes = use.bytes;
  for (const Holder *holder : holders)
    bytes -= holder->idleBytes();
  return bytes;
}

void BudgetedAllocator::freeIdle() {
  for (Holder *holder : holders)
    holder->freeIdle();
}

bool BudgetedAllocator::evict() {
  bool any = false;
  for (Holder *holder : holders)
    any |= holder->evict();
  return any;
}

} // namespace f8c::runtime
