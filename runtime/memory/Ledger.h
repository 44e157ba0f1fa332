#pragma once

#include "f8c/Error.h"
#include "f8c/Memory.h"
#include "runtime/Backend.h"

#include <list>

namespace f8c::runtime {

class OverBudget : public Error {
public:
  /// `advice` follows the smallest budget that would fit.
  OverBudget(std::size_t budget, std::size_t smallest, std::string_view advice = "");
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

    virtual std::size_t idleBytes() const = 0;
    virtual void freeIdle() = 0;

  protected:
    const std::shared_ptr<Ledger> ledger;

  private:
    const std::list<Holder *>::iterator position;
  };

  /// `limit` must outlive its allocating.
  Ledger(Device device, const std::optional<std::size_t> &limit)
      : limit(limit), device(std::move(device)) {}

  /// If it would pass the limit, all idle memory is freed first. Throws `OverBudget` if that is not
  /// enough.
  Memory allocate(std::size_t bytes);

  /// What would still be held if all idle memory were freed.
  std::size_t busyBytes() const;
  void freeIdle();

  MemoryUse use;
  const std::optional<std::size_t> &limit;

private:
  const Device device;
  std::list<Holder *> holders;
};

} // namespace f8c::runtime
