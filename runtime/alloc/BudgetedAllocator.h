#pragma once

/// Device memory for a context: an allocator that enforces a budget, and pools on top of it.
///
/// Memory returns to a pool while the device may still be using it, so a pool hands it only to work
/// that is sure to run later. Nothing here knows of plans or layers, and nothing is thread-safe.

#include "f8c/Error.h"
#include "f8c/Memory.h"
#include "runtime/hal/Backend.h"

#include <list>

namespace f8c::runtime {

/// Throws a `BudgetError`. `advice` follows the smallest budget that would fit.
[[noreturn]] void failOverBudget(std::size_t budget, std::size_t smallest,
                                 std::string_view advice = "");

/// Thrown when one allocation does not fit the budget. Unlike a `BudgetError`, it cannot say which
/// budget would fit, since more allocations may have been about to follow.
class NoRoom : public Error {
  using Error::Error;
};

/// All of a context's device memory is allocated here, so no mistake in planning can take it past
/// its budget.
class BudgetedAllocator : public std::enable_shared_from_this<BudgetedAllocator> {
public:
  /// The base of a pool or cache, whose memory the allocator can reclaim.
  class Holder {
  public:
    explicit Holder(std::shared_ptr<BudgetedAllocator> allocator);
    Holder(const Holder &) = delete;
    virtual ~Holder();

    /// Memory is idle if freeing it costs only a later allocation.
    virtual std::size_t idleBytes() const { return 0; }
    virtual void freeIdle() {}
    /// Makes idle the memory whose contents would have to be computed or captured again. Returns
    /// whether there was any.
    virtual bool evict() { return false; }

  protected:
    const std::shared_ptr<BudgetedAllocator> allocator;

  private:
    const std::list<Holder *>::iterator position;
  };

  static constexpr std::optional<std::size_t> noLimit = {};

  /// The allocator follows changes of `limit`, which must outlive every call of `allocate`.
  BudgetedAllocator(const Device &device, const std::optional<std::size_t> &limit,
                    Allocator callers)
      : limit(limit), device(device), callers(std::move(callers)) {}

  /// If the allocation would pass the limit, all idle memory is freed first, and if need be all
  /// that can be evicted. Throws `NoRoom` if that is not enough.
  DeviceMemory allocate(std::size_t bytes);

  /// Returns what would still be held if all idle memory were freed.
  std::size_t busyBytes() const;
  void freeIdle();
  bool evict();

  MemoryUse use;
  std::uint64_t allocations = 0;
  const std::optional<std::size_t> &limit;

private:
  DeviceMemory askAllocator(std::size_t bytes) const;

  const Device device;
  /// The caller's allocator, or null for the device's own.
  const Allocator callers;
  std::list<Holder *> holders;
};

} // namespace f8c::runtime
