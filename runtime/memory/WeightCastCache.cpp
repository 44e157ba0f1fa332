#include "runtime/memory/WeightCastCache.h"

namespace f8c::runtime {
namespace {

BufferSet withDependents(const DependencyGraph &graph, BufferSet changed) {
  for (const DependencyGraph::Write &write : graph.writes)
    for (const BufferId source : write.sources)
      changed[write.buffer] = changed[write.buffer] || changed[source];
  return changed;
}

/// Returns what the end of a training step makes stale. That includes the delayed cast of a frozen
/// weight, so that its history advances as it would without a cache.
BufferSet findStaleAfterStep(const DependencyGraph &graph) {
  const Plan &plan = graph.plan;
  BufferSet changed(graph.bufferCount());
  for (BufferId id = 0; id < graph.bufferCount(); ++id)
    changed[id] = graph.roleOf(id) == Role::WeightCast;
  for (const Port &port : plan.parameters)
    changed[port.value] = port.gradient.has_value();
  for (const HistoryPort &port : plan.histories)
    if (port.record)
      changed[*port.record] = changed[port.history] =
          !plan.buffers[port.history].history.onlyGuesses;
  return withDependents(graph, std::move(changed));
}

} // namespace

Version ChangeCounters::versionOf(const Submission &submission) {
  note(submission);
  weights += hasUnseenReplays && !submission.capture ? 1 : 0;
  return {.step = step, .weights = weights, .capture = submission.capture};
}

WeightCastCache::WeightCastCache(std::shared_ptr<BudgetedAllocator> allocator, LayerMemory &memory,
                                 ChangeCounters &counters)
    : Holder(std::move(allocator)), memory(memory), counters(counters),
      staleAfterStep(findStaleAfterStep(graph)), isValid(graph.bufferCount()) {}

void WeightCastCache::rebind(std::size_t index, const TensorView &) {
  BufferSet changed(graph.bufferCount());
  changed[graph.plan.parameters[index].value] = true;
  invalidate(withDependents(graph, std::move(changed)));
  memory.casts.outdate();
}

void WeightCastCache::prepare(LayerCall &call) {
  if (!serves(*call.invocation))
    return;
  if (!call.tape)
    call.cache = memory.takeCache(*call.schedule, call.submission);
  const Version now = counters.versionOf(call.submission);
  if (std::exchange(block, call.cache) != call.cache || now.weights != last.weights ||
      now.capture != last.capture)
    isValid.assign(isValid.size(), false);
  else if (now.step != last.step)
    invalidate(staleAfterStep);
  last = now;
  call.invocation->given = &isValid;
}

void WeightCastCache::finish(LayerCall &call) {
  for (BufferId id = 0; serves(*call.invocation) && id < isValid.size(); ++id)
    if (call.invocation->needed[id] &&
        (graph.cached[id] || (graph.weightOnly[id] && graph.roleOf(id) == Role::Record)))
      isValid[id] = true;
}

void WeightCastCache::invalidate(const BufferSet &stale) {
  for (BufferId id = 0; id < isValid.size(); ++id)
    isValid[id] = isValid[id] && !stale[id];
}

} // namespace f8c::runtime
