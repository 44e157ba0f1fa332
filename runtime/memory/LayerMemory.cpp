#include "runtime/memory/LayerMemory.h"

#include "lib/support/Fail.h"
#include "runtime/SharedState.h"

namespace f8c::runtime {

LayerMemory::LayerMemory(SharedState &shared, std::shared_ptr<Ledger> owner, Scheduler &scheduler,
                         std::uint64_t layer)
    : scheduler(scheduler), layer(layer), values(owner), shared(shared), ledger(std::move(owner)) {}

Checkpoint LayerMemory::policy() const {
  return ledger == shared.ledger ? ownPolicy.value_or(shared.memory.checkpoint) : Checkpoint::None;
}

void LayerMemory::addCapacity(Extents &extents, bool isTraining) {
  if (reservation) {
    extents.capacity = reservation->extents.capacity;
    return;
  }
  const std::int64_t tokens = scheduler.flow.tokensOf(extents.dims);
  mostTokens = std::max(mostTokens, isTraining ? tokens : 0);
  // Tapes that are alive together may differ in size, and a small one must leave room for a large
  // one.
  const std::int64_t most =
      std::max(shared.memory.tokens, shared.memory.tapesPerLayer > 1 ? mostTokens : 0);
  if (!ledger->limit || !isTraining || most == 0 || tokens > most)
    return extents.capacity.reset();
  if (plannedTokens != most)
    plannedDims = dimsForTokens(scheduler.flow.plan, most);
  plannedTokens = most;
  extents.capacity = plannedDims;
}

std::shared_ptr<const Schedule> LayerMemory::scheduleIfReserved(const Extents &extents,
                                                                const Use &use) const {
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
  return reservation->pool->hasFree(schedule->bytes.tape, use) ? schedule : nullptr;
}

Allowance LayerMemory::allowanceFor(const Extents &extents, const Use &use) {
  if (!ledger->limit)
    return {scheduler.keepOf(policy())};
  RunningGraph *graph = shared.graph;
  if (graph && graph->isCaptured) {
    const std::size_t call = graph->forwardCalls++;
    if (call >= graph->memory.keeps.size() || graph->memory.keeps[call].first != layer)
      fail("a graph's step must make the same calls each time");
    return {graph->memory.keeps[call].second};
  }
  Allowance allowance = shared.budget.admit(*this, extents, use);
  if (graph)
    graph->memory.keeps.emplace_back(layer, allowance.keep);
  return allowance;
}

TapeMemory LayerMemory::take(const Extents &extents, const Use &use) {
  TapeMemory tape;
  tape.isCaptured = use.capture.has_value();
  tape.schedule = scheduleIfReserved(extents, use);
  Allowance allowance;
  if (tape.schedule) {
    tape.pool = reservation->pool;
  } else if (!use.capture || shared.graph) {
    // The caller may replay graphs in any order, so a tape in one is never another layer's too.
    allowance = allowanceFor(extents, use);
    tape.schedule = scheduler.scheduleFor(allowance.keep, extents);
    tape.pool = shared.pools().tapes;
  }
  if (tape.pool) {
    tape.shared = values.take(*tape.schedule, /*mayAllocate=*/!use.capture);
    tape.block = tape.pool->take(tape.schedule->bytes.tape, use, allowance.spareBytes);
  }
  if (!tape.block || !tape.shared)
    fail("a captured call cannot allocate, and no reserved tape of its size is free; reserve the "
         "layer's largest token count first, with tapes for each graph that has a forward call");

  retain(tape.shared, use);
  mostScratch = std::max(liveScratch(), tape.schedule->bytes.scratch);
  tape.token = token;
  tape.reader = tape.shared->readers;
  return tape;
}

std::shared_ptr<SharedValues::Block> LayerMemory::takeHeld(const Schedule &schedule,
                                                           const Use &use) try {
  std::shared_ptr<SharedValues::Block> block = values.take(schedule, /*mayAllocate=*/!use.capture);
  if (!block)
    fail("a captured call cannot allocate, and the layer has no memory for its casts; reserve it "
         "first");
  retain(block, use);
  return block;
} catch (const NoRoom &) {
  failOverBudget(ledger->limit.value_or(0),
                 ledger->busyBytes() + schedule.bytes.shared + schedule.bytes.scratch);
}

void LayerMemory::retain(const std::shared_ptr<SharedValues::Block> &block, const Use &use) {
  if (shared.graph)
    shared.graph->memory.retained.insert(block);
  else if (use.capture)
    captured.insert(block);
}

void LayerMemory::revisit(const TapeMemory &tape, const Use &use) const {
  if (shared.graph && tape.pool != shared.graph->memory.pools.tapes)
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
