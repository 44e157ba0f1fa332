#include "runtime/memory/Reservation.h"

namespace f8c::runtime {

Reservation::Reservation(const std::shared_ptr<Ledger> &ledger, SharedValues &values,
                         Scheduler &scheduler, Keep kept, const Request &request,
                         std::uint64_t layer)
    : keep(std::move(kept)), tapes(request.tapes), extents(extentsOf(scheduler.flow, request)),
      schedule(tapes > 0 ? scheduler.scheduleFor(keep, extents) : nullptr),
      pool(std::make_shared<Pool>(ledger, Pool::Contents::Tapes)), values(values),
      sharing(schedule ? schedule : scheduler.scheduleFor(nullptr, extents)) {
  lock();
  for (std::vector<Pool::Lease> held; std::ssize(held) < tapes;)
    pool->reserve(held.emplace_back(pool->take(schedule->bytes.tape, {nullptr, layer, {}})));
}

// Tapes that are alive keep the pool.
Reservation::~Reservation() {
  unlock();
  pool->freeIdle();
}

Extents Reservation::extentsOf(const Flow &flow, const Request &request) {
  const Dims dims = dimsForTokens(flow.plan, request.tokens);
  return {dims, dims};
}

void Reservation::unlock() {
  pool->isLocked = false;
  block = nullptr;
}

void Reservation::lock() {
  pool->isLocked = true;
  if (schedule || sharing->bytes.shared > 0)
    block = values.take(*sharing, /*mayAllocate=*/true);
}

} // namespace f8c::runtime
