#include "runtime/Footprint.h"

#include "lib/GemmRoute.h"
#include "runtime/Backend.h"
#include "runtime/Schedule.h"

namespace f8c::runtime {

using format::Phase;
using format::Role;

Footprint footprintOf(const format::TargetT &target, const Dims &dims) {
  const format::PlanT &plan = *target.plan;
  Request request{.dims = dims, .capacity = {}, .supplied = {}, .accumulated = {}};
  for (const auto &buffer : plan.buffers)
    request.supplied.push_back(buffer->role != Role::Temporary);

  Footprint footprint;
  for (BufferId id : buffersKeptForBackward(plan)) {
    request.supplied[id] = true;
    footprint.saved += byteSize(*plan.buffers[id], dims);
    footprint.peak += request.roomFor(*plan.buffers[id]);
  }
  for (const Port &argument : findPorts(plan, Role::Argument))
    footprint.saved +=
        argument.isReadInBackward ? byteSize(*plan.buffers[argument.value], dims) : 0;

  const std::shared_ptr<Backend> cpu =
      target.name.starts_with("cpu") ? createCpuBackend() : nullptr;
  auto workspaceBytes = [&](const format::StepT &step) -> std::size_t {
    if (!step.work.AsGemm())
      return 0;
    const GemmShape shape = gemmShapeOf(plan, step, dims);
    if (shape.isEmpty())
      return 0;
    return cpu ? cpu->prepare(shape) : GemmRoute(shape, target.name).bytes;
  };
  std::size_t scratch = 0;
  for (const Phase phase : {Phase::Forward, Phase::Backward}) {
    request.phase = phase;
    scratch = std::max(scratch, makeSchedule(plan, request, workspaceBytes).bytes);
  }
  footprint.peak += scratch;
  return footprint;
}

} // namespace f8c::runtime
