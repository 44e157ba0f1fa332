#pragma once

#include "f8c/Error.h"
#include "f8c/Memory.h"
#include "runtime/hal/Backend.h"

#include <list>

namespace f8c::runtime {

/// Throws a `BudgetError`. `advice` follows the smallest budget that would fit.
[[noreturn]] void failOverBudget(std::size_t budget, std::size_t smallest,
                                 std::string_view advice = "");

/// One allocation does not fit the budget, which says nothing of those that would follow it.
class NoRoom : public Error {
  using Error::Error;
};

/// All of a context's device memory is allocated here, so no mistake in planning can take it past
/// its budget.
class Ledger : public std::enable_shared_from_this<Ledger> {
public:
  /// Something that holds on to memory which it could do without.
  class Holder {
  public:
    explicit Holder(std::shared_ptr<Ledger> ledger);
    Holder(const Holder &) = delete;
    virtual ~Holder();

    virtual std::size_t idleBytes() const { return 0; }
    virtual void freeIdle() {}
    /// Makes idle what it could do without only at a cost. Returns whether there was any.
    virtual bool evict() { return false; }

  protected:
    const std::shared_ptr<Ledger> ledger;

  private:
    const std::list<Holder *>::iterator position;
  };

  /// `limit` must outlive its allocating.
  Ledger(const Device &device, const std::optional<std::size_t> &limit, Allocator allocator)
      : limit(limit), device(device), allocator(std::move(allocator)) {}

  /// If it would pass the limit, all idle memory is freed first, and if need be all that can be
  /// evicted. Throws `NoRoom` if that is not enough.
  Memory allocate(std::size_t bytes);

  /// What would still be held if all idle memory were freed.
  std::size_t busyBytes() const;
  void freeIdle();
  bool evict();

  MemoryUse use;
  std::uint64_t allocations = 0;
  const std::optional<std::size_t> &limit;

private:
  Memory askAllocator(std::size_t bytes) const;

  const Device device;
  /// Null for the device's own.
  const Allocator allocator;
  std::list<Holder *> holders;
};

} // namespace f8c::runtime
