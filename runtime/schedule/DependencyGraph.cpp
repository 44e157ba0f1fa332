#include "runtime/schedule/DependencyGraph.h"

#include "lib/numerics/NumberFormat.h"

#include <algorithm>
#include <numeric>

namespace f8c::runtime {
namespace {

/// Whether a buffer has one number for a tensor, a row or a column.
bool isScalarOrVector(const Buffer &buffer) {
  auto isOne = [](const Extent &extent) {
    return !extent.isDynamic() && extent.factor <= extent.divisor;
  };
  return sizeOf(buffer.type) == 4 && (isOne(buffer.rows) || isOne(buffer.columns));
}

/// A step may depend on the token count and read only parameters. For example, the amax of a
/// parameter that is broadcast over the tokens is zero if there are none.
bool dependsOnSizes(const Step &step) {
  const auto *dispatch = step.as<Dispatch>();
  return dispatch &&
         (dispatch->rows.isDynamic() || std::ranges::any_of(dispatch->extents, &Extent::isDynamic));
}

/// Whether a write only transposes or pads a float8 parameter, or lays out its scales.
bool copiesStoredWeight(const DependencyGraph &graph, const Step &step,
                        const StepPart::Access &write) {
  if (step.asBuiltin<builtin::SpreadScales>())
    return graph.weightOnly[write.buffer];
  auto holdsCodes = [&](BufferId id) { return isFloat8(graph.plan.buffers[id].type); };
  return holdsCodes(write.buffer) && write.sources.size() == 1 && holdsCodes(write.sources[0]) &&
         graph.roleOf(write.sources[0]) == Role::Parameter;
}

std::vector<BufferId> sourcesOf(const StepPart &operands) {
  std::vector<BufferId> sources;
  sources.reserve(operands.reads.size());
  for (const StepPart::Access &read : operands.reads)
    sources.push_back(read.buffer);
  return sources;
}

} // namespace

DependencyGraph::DependencyGraph(const Plan &plan, CastPolicy castPolicy)
    : plan(plan), forwardWritesOf(bufferCount()), leavesLoop(bufferCount()), cached(bufferCount()),
      recomputedSources(bufferCount()) {
  for (std::uint32_t index = 0; index < plan.steps.size(); ++index)
    addStep(index);
  std::iota(recomputedSources.begin(), recomputedSources.end(), 0);
  for (const HistoryPort &port : plan.histories)
    recomputedSources[port.history] = port.usedAmax.value_or(port.history);
  for (const Step &step : plan.steps)
    if (step.loop)
      findLeaving(step, plan.loops[*step.loop]);
  findWeightOnly();
  if (castPolicy == CastPolicy::Cache)
    findCached();
  findAllowed(castPolicy != CastPolicy::Recompute);
}

void DependencyGraph::addStep(std::uint32_t index) {
  const Step &step = plan.steps[index];
  std::uint32_t &position = writeCounts.emplace_back();
  for (StepPart &own : plan.wholePartsOf(step)) {
    const auto part = static_cast<std::uint32_t>(parts.size()),
               begin = static_cast<std::uint32_t>(writes.size());
    if (const auto *probe = step.as<Probe>())
      writes.push_back({{probe->result, 0, sourcesOf(own)}, part, position++});
    for (const StepPart::Access &write : own.writes) {
      if (roleOf(write.buffer) != Role::Null) {
        if (step.phase == Phase::Forward)
          forwardWritesOf[write.buffer].push_back(writes.size());
        writes.push_back({write, part, position});
      }
      ++position;
    }
    if (writes.size() > begin)
      parts.push_back({std::move(own), index, begin, static_cast<std::uint32_t>(writes.size())});
  }
}

void DependencyGraph::findLeaving(const Step &step, const ChunkLoop &loop) {
  for (const StepPart &part : step.parts())
    for (const StepPart::Access &write : part.writes)
      if (plan.buffers[write.buffer].whole || std::ranges::count(loop.sums, write.buffer) > 0)
        leavesLoop[plan.wholeOf(write.buffer)] = true;
}

void DependencyGraph::findWeightOnly() {
  for (const Buffer &buffer : plan.buffers)
    weightOnly.push_back(buffer.role != Role::Argument && !buffer.rows.isDynamic() &&
                         !buffer.columns.isDynamic());
  auto isWeightOnly = [&](const auto &read) -> bool { return weightOnly[read.buffer]; };
  for (const Part &part : parts)
    if (dependsOnSizes(stepOf(part)) || !std::ranges::all_of(part.reads, isWeightOnly))
      for (const StepPart::Access &write : part.writes)
        weightOnly[write.buffer] = false;
}

// The cache holds the weight-only values that the other work reads directly.
void DependencyGraph::findCached() {
  for (const Write &write : writes)
    if (!weightOnly[write.buffer] || !canRecompute(write.buffer) ||
        roleOf(write.buffer) == Role::Result)
      for (const BufferId read : write.sources) {
        const BufferId id = sourceWhenRecomputed(read);
        cached[id] = weightOnly[id] && canRecompute(id) &&
                     (roleOf(id) == Role::Temporary || roleOf(id) == Role::UsedAmax);
      }
}

void DependencyGraph::findAllowed(bool savesWeightCasts) {
  allowed.fill(cached);
  auto &[none, selective, amax, full] = allowed;
  // A result is in the caller's memory, and so is never saved. If only a GEMM can recompute it,
  // `Selective` saves what is computed from it instead.
  BufferSet takesGemm(bufferCount());
  for (const Write &write : writes) {
    const BufferId id = write.buffer;
    const Step &step = stepOf(parts[write.part]);
    if (step.phase != Phase::Forward)
      continue;
    const bool isCostly =
        step.as<Gemm>() || std::ranges::any_of(write.sources, [&](BufferId source) -> bool {
          return takesGemm[source];
        });
    if (roleOf(id) != Role::Temporary) {
      takesGemm[id] = takesGemm[id] || isCostly;
      continue;
    }
    // A saved copy would double the memory of a weight that is stored in float8 to halve it.
    if (copiesStoredWeight(*this, step, write))
      continue;
    full[id] = full[id] || leavesLoop[id];
    amax[id] = full[id] || isScalarOrVector(plan.buffers[id]);
    none[id] = amax[id] || savesWeightCasts || !weightOnly[id];
    selective[id] = none[id] && (selective[id] || amax[id] || isCostly);
  }
}

} // namespace f8c::runtime
