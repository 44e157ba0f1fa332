#include "runtime/memory/Reservation.h"

namespace f8c::runtime {

Reservation::Reservation(const std::shared_ptr<BudgetedAllocator> &allocator, CastStorage &casts,
                         Scheduler &scheduler, SaveSet saveSet, const ReserveRequest &request,
                         std::uint64_t layer)
    : saved(std::move(saveSet)), tapes(request.tapes), size(sizeFor(scheduler.graph, request)),
      schedule(tapes > 0 ? scheduler.scheduleFor(saved, size) : nullptr),
      pool(std::make_shared<Pool>(allocator, Pool::Contents::Tapes)), casts(casts),
      cacheSchedule(schedule ? schedule : scheduler.scheduleFor(nullptr, size)) {
  lock();
  for (std::vector<Pool::Lease> held; std::ssize(held) < tapes;)
    pool->reserve(held.emplace_back(pool->take(schedule->bytes.tape, {nullptr, layer, {}})));
}

// The pool outlives the reservation if any of its tapes is alive.
Reservation::~Reservation() {
  unlock();
  pool->freeIdle();
}

CallSize Reservation::sizeFor(const DependencyGraph &graph, const ReserveRequest &request) {
  const Dims dims = graph.plan.dimsForTokens(request.tokens);
  return {dims, dims};
}

void Reservation::unlock() {
  pool->isLocked = false;
  block = nullptr;
}

void Reservation::lock() {
  pool->isLocked = true;
  if (schedule || cacheSchedule->bytes.cache > 0)
    block = casts.take(*cacheSchedule, /*mayAllocate=*/true);
}

} // namespace f8c::runtime
