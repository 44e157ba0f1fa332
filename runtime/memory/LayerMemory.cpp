#include "runtime/memory/LayerMemory.h"

#include "lib/support/Fail.h"
#include "runtime/memory/ContextMemory.h"

namespace f8c::runtime {

LayerMemory::LayerMemory(ContextMemory &context, std::shared_ptr<BudgetedAllocator> owner,
                         Scheduler &scheduler, std::uint64_t layer)
    : scheduler(scheduler), layer(layer), casts(owner), context(context),
      allocator(std::move(owner)) {}

Checkpoint LayerMemory::policy() const {
  return allocator == context.allocator ? ownPolicy.value_or(context.options.checkpoint)
                                        : Checkpoint::None;
}

void LayerMemory::addCapacity(CallSize &size, bool isTraining) {
  if (reservation) {
    size.capacity = reservation->size.capacity;
    return;
  }
  const std::int64_t tokens = scheduler.graph.plan.tokensOf(size.dims);
  mostTokens = std::max(mostTokens, isTraining ? tokens : 0);
  // Tapes that are alive together may differ in size, and a small one must leave room for a large
  // one.
  const std::int64_t most =
      std::max(context.options.tokens, context.options.tapesPerLayer > 1 ? mostTokens : 0);
  if (!allocator->limit || !isTraining || most == 0 || tokens > most)
    return size.capacity.reset();
  if (plannedTokens != most)
    plannedDims = scheduler.graph.plan.dimsForTokens(most);
  plannedTokens = most;
  size.capacity = plannedDims;
}

std::shared_ptr<const Schedule>
LayerMemory::scheduleIfReserved(const CallSize &size, const Submission &submission) const {
  if (!reservation)
    return nullptr;
  const std::int64_t tokens = scheduler.graph.plan.tokensOf(size.dims),
                     reserved = scheduler.graph.plan.tokensOf(reservation->size.dims);
  if (allocator->limit && tokens > reserved)
    fail("it has reserved {} tokens, which under a memory budget is a limit, but got {}", reserved,
         tokens);
  if (context.runningGraph || !reservation->schedule)
    return nullptr;
  std::shared_ptr<const Schedule> schedule = scheduler.scheduleFor(reservation->saved, size);
  return reservation->pool->hasFree(schedule->bytes.tape, submission) ? schedule : nullptr;
}

Allowance LayerMemory::allowanceFor(const CallSize &size, const Submission &submission) {
  if (!allocator->limit)
    return {scheduler.saveSetOf(policy())};
  RunningGraph *graph = context.runningGraph;
  if (graph && graph->isCaptured) {
    const std::size_t call = graph->forwardCalls++;
    if (call >= graph->memory.saveSets.size() || graph->memory.saveSets[call].first != layer)
      fail("a graph's step must make the same calls each time");
    return {graph->memory.saveSets[call].second};
  }
  Allowance allowance = context.planner.admit(*this, size, submission);
  if (graph)
    graph->memory.saveSets.emplace_back(layer, allowance.saved);
  return allowance;
}

TapeMemory LayerMemory::take(const CallSize &size, const Submission &submission) {
  TapeMemory tape;
  tape.policy = policy();
  tape.hasBudget = context.options.budget.has_value();
  tape.isCaptured = submission.capture.has_value();
  tape.schedule = scheduleIfReserved(size, submission);
  Allowance allowance;
  if (tape.schedule) {
    tape.pool = reservation->pool;
  } else if (!submission.capture || context.runningGraph) {
    // The caller may replay graphs in any order, so a tape in one is never another layer's too.
    allowance = allowanceFor(size, submission);
    tape.schedule = scheduler.scheduleFor(allowance.saved, size);
    tape.pool = context.pools().tapes;
  }
  if (tape.pool) {
    tape.cache = casts.take(*tape.schedule, /*mayAllocate=*/!submission.capture);
    tape.block = tape.pool->take(tape.schedule->bytes.tape, submission, allowance.spareBytes);
  }
  if (!tape.block || !tape.cache)
    fail("a captured call cannot allocate, and no reserved tape of its size is free; reserve the "
         "layer's largest token count first, with tapes for each graph that has a forward call");

  retain(tape.cache, submission);
  mostScratch = std::max(liveScratch(), tape.schedule->bytes.scratch);
  tape.token = token;
  tape.reader = tape.cache->readers;
  return tape;
}

std::shared_ptr<CastStorage::Block> LayerMemory::takeCache(const Schedule &schedule,
                                                           const Submission &submission) try {
  std::shared_ptr<CastStorage::Block> block =
      casts.take(schedule, /*mayAllocate=*/!submission.capture);
  if (!block)
    fail("a captured call cannot allocate, and the layer has no memory for its casts; reserve it "
         "first");
  retain(block, submission);
  return block;
} catch (const NoRoom &) {
  failOverBudget(allocator->limit.value_or(0),
                 allocator->busyBytes() + schedule.bytes.cache + schedule.bytes.scratch);
}

void LayerMemory::retain(const std::shared_ptr<CastStorage::Block> &block,
                         const Submission &submission) {
  if (context.runningGraph)
    context.runningGraph->memory.retained.insert(block);
  else if (submission.capture)
    captured.insert(block);
}

void LayerMemory::revisit(const TapeMemory &tape, const Submission &submission) const {
  if (context.runningGraph && tape.pool != context.runningGraph->memory.pools.tapes)
    fail("the tape was made outside the graph's step");
  if (submission.capture && !tape.isCaptured)
    fail("a captured call on a tape needs the tape of a captured forward call");
  tape.pool->touch(tape.block, submission);
}

std::unique_ptr<Reservation> LayerMemory::allocate(SaveSet saved) {
  return std::make_unique<Reservation>(allocator, casts, scheduler, std::move(saved),
                                       request.value_or(ReserveRequest()), layer);
}

void LayerMemory::adopt(std::unique_ptr<Reservation> next) {
  if (reservation && reservation->pool->wasCaptured())
    captured.insert(reservation->pool);
  reservation = std::move(next);
  casts.freeIdle();
}

} // namespace f8c::runtime
