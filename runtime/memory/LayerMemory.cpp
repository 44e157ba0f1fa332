#include "runtime/memory/LayerMemory.h"

#include "lib/Fail.h"
#include "runtime/SharedState.h"

namespace f8c::runtime {

LayerMemory::LayerMemory(SharedState &shared, std::shared_ptr<Ledger> owner, Scheduler &scheduler,
                         std::uint64_t layer)
    : scheduler(scheduler), layer(layer), values(owner), shared(shared), ledger(std::move(owner)) {}

Checkpoint LayerMemory::policy() const {
  return ledger == shared.ledger ? ownPolicy.value_or(shared.memory.checkpoint) : Checkpoint::None;
}

void LayerMemory::addCapacity(Extents &extents) const {
  if (reservation)
    extents.capacity = reservation->extents.capacity;
  else
    extents.capacity.reset();
}

std::shared_ptr<const Schedule> LayerMemory::scheduleIfReserved(const Extents &extents) const {
  if (!reservation)
    return nullptr;
  const std::int64_t tokens = scheduler.flow.tokensOf(extents.dims),
                     reserved = scheduler.flow.tokensOf(reservation->extents.dims);
  if (ledger->limit && tokens > reserved)
    fail("it has reserved {} tokens, which under a memory budget is a limit, but got {}", reserved,
         tokens);
  if (shared.graph || !reservation->schedule)
    return nullptr;
  std::shared_ptr<const Schedule> schedule = scheduler.scheduleFor(reservation->keep, extents);
  return schedule->bytes.tape <= reservation->schedule->bytes.tape ? schedule : nullptr;
}

TapeMemory LayerMemory::take(const Extents &extents, const Use &use) {
  TapeMemory tape;
  tape.isCaptured = use.capture.has_value();
  tape.schedule = scheduleIfReserved(extents);
  std::size_t spare = SIZE_MAX;
  if (tape.schedule) {
    tape.pool = reservation->pool;
  } else if (!use.capture || shared.graph) {
    // The caller may replay graphs in any order, so a tape in one is never another layer's too.
    const Budget::Allowance allowance =
        ledger->limit ? shared.budget.admit(*this, extents.dims, use)
                      : Budget::Allowance{scheduler.keepOf(policy()), SIZE_MAX};
    tape.schedule = scheduler.scheduleFor(allowance.keep, extents);
    tape.pool = shared.pools().tapes;
    spare = allowance.spareBytes;
  }
  if (tape.pool) {
    tape.shared = values.take(*tape.schedule, /*mayAllocate=*/!use.capture);
    tape.block = tape.pool->take(tape.schedule->bytes.tape, use, spare);
  }
  if (!tape.block || !tape.shared)
    fail("a captured call cannot allocate, and no reserved tape of its size is free; reserve the "
         "layer's largest token count first, with tapes for each graph that has a forward call");

  if (shared.graph)
    shared.graph->pools.retained.insert(tape.shared);
  else if (use.capture)
    captured.insert(tape.shared);
  mostScratch = std::max(liveScratch(), tape.schedule->bytes.scratch);
  tape.token = token;
  return tape;
}

void LayerMemory::revisit(const TapeMemory &tape, const Use &use) const {
  if (shared.graph && tape.pool != shared.graph->pools.tapes)
    fail("the tape was made outside the graph's step");
  if (use.capture && !tape.isCaptured)
    fail("a captured call on a tape needs the tape of a captured forward call");
  tape.pool->touch(tape.block, use);
}

std::unique_ptr<Reservation> LayerMemory::allocate(Keep keep) {
  return std::make_unique<Reservation>(ledger, values, scheduler, std::move(keep),
                                       request.value_or(Request()), layer);
}

void LayerMemory::adopt(std::unique_ptr<Reservation> next) {
  if (reservation && reservation->pool->wasCaptured())
    captured.insert(reservation->pool);
  reservation = std::move(next);
  values.freeIdle();
}

} // namespace f8c::runtime
