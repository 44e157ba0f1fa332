#include "runtime/schedule/Flow.h"

#include <algorithm>
#include <numeric>

namespace f8c::runtime {
namespace {

using format::Phase;
using format::Role;

/// One number for a tensor, a row or a column.
bool isScalarOrVector(const format::BufferT &buffer) {
  auto isOne = [](const format::ExtentT &extent) {
    return extent.dims.empty() && extent.factor <= extent.divisor;
  };
  return buffer.type == format::Type::F32 && (isOne(*buffer.rows) || isOne(*buffer.columns));
}

/// The amax of a parameter that is spread over the tokens reads nothing else, yet is zero for none.
bool dependsOnSizes(const format::StepT &step) {
  const format::LaunchT *launch = step.work.AsLaunch();
  auto isDynamic = [](const auto &extent) { return !extent->dims.empty(); };
  return launch && (isDynamic(launch->rows) || std::ranges::any_of(launch->extents, isDynamic));
}

} // namespace

Flow::Flow(const format::TargetT &target, Sharing sharing)
    : target(target), plan(*target.plan), forwardWritesOf(bufferCount()), held(bufferCount()),
      redoneSources(bufferCount()) {
  for (std::uint32_t index = 0; index < plan.steps.size(); ++index)
    addStep(index);
  for (const BufferId id : buffersWithRole(plan, Role::Record))
    if (const std::optional<BufferId> history = findPartner(plan, id, Role::History))
      records.emplace_back(id, *history);
  std::iota(redoneSources.begin(), redoneSources.end(), 0);
  for (const BufferId id : buffersWithRole(plan, Role::UsedAmax))
    if (const std::optional<BufferId> history = findPartner(plan, id, Role::History))
      redoneSources[*history] = id;
  findShared();
  if (sharing == Sharing::Held)
    findHeld();
  findAllowed(sharing != Sharing::NoMatrices);
}

std::int64_t Flow::tokensOf(const Dims &dims) const {
  std::int64_t most = 0;
  for (const BufferId id : arguments) {
    Shape sizes;
    for (const std::int64_t size : plan.buffers[id]->shape)
      if (size < 0)
        sizes.append(dims[-1 - size]);
    most = std::max(most, sizes.rank() > 0 ? sizes.elements() : 0);
  }
  return most;
}

void Flow::addStep(std::uint32_t index) {
  const format::StepT &step = *plan.steps[index];
  const format::LaunchT *launch = step.work.AsLaunch();
  for (const StepPart &own : partsOf(step)) {
    if (std::any_of(step.writes.begin() + own.firstWrite, step.writes.begin() + own.endWrite,
                    [&](BufferId id) { return roleOf(id) == Role::Gathered; }))
      continue;
    const auto part = static_cast<std::uint32_t>(parts.size()),
               begin = static_cast<std::uint32_t>(writes.size());
    if (step.work.AsProbe())
      writes.push_back({step.reads[1], part, 0, step.reads});
    for (std::uint32_t position = own.firstWrite; position < own.endWrite; ++position) {
      if (step.phase == Phase::Forward)
        forwardWritesOf[step.writes[position]].push_back(writes.size());
      writes.push_back({step.writes[position], part, position,
                        launch ? launch->sources[position]->reads : step.reads});
      if (launch)
        for (BufferId &source : writes.back().sources)
          source = step.reads[source];
    }
    parts.push_back({own, index, begin, static_cast<std::uint32_t>(writes.size())});
  }
}

void Flow::findShared() {
  for (const auto &buffer : plan.buffers)
    shared.push_back(buffer->role != Role::Argument && buffer->rows->dims.empty() &&
                     buffer->columns->dims.empty());
  for (const auto &step : plan.steps)
    if (dependsOnSizes(*step) ||
        !std::ranges::all_of(step->reads, [&](BufferId id) -> bool { return shared[id]; }))
      for (const BufferId id : step->writes)
        shared[id] = false;
}

void Flow::findHeld() {
  for (const Write &write : writes)
    if (!shared[write.buffer] || !canRedo(write.buffer) || roleOf(write.buffer) == Role::Result)
      for (const BufferId read : write.sources) {
        const BufferId id = sourceWhenRedone(read);
        held[id] = shared[id] && canRedo(id) &&
                   (roleOf(id) == Role::Temporary || roleOf(id) == Role::UsedAmax);
      }
}

void Flow::findAllowed(bool keepsShared) {
  allowed.fill(held);
  auto &[none, selective, amax, full] = allowed;
  // A result is the caller's, and so is never kept. If only a GEMM can make it again, what is
  // computed from it is kept in its place.
  BufferSet takesGemm(bufferCount());
  for (const Write &write : writes) {
    const BufferId id = write.buffer;
    const format::StepT &step = stepOf(parts[write.part]);
    if (step.phase != Phase::Forward)
      continue;
    const bool isDear =
        step.work.AsGemm() || std::ranges::any_of(write.sources, [&](BufferId source) -> bool {
          return takesGemm[source];
        });
    if (roleOf(id) != Role::Temporary) {
      takesGemm[id] = takesGemm[id] || isDear;
      continue;
    }
    amax[id] = held[id] || isScalarOrVector(*plan.buffers[id]);
    none[id] = amax[id] || keepsShared || !shared[id];
    selective[id] = none[id] && (selective[id] || amax[id] || isDear);
  }
}

} // namespace f8c::runtime
