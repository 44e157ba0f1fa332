#include "runtime/Executor.h"

#include "lib/Fail.h"
#include "lib/Formats.h"
#include "lib/Shape.h"

#include <bit>

namespace f8c::runtime {
namespace {

/// Enough for both phases at several sizes, with and without accumulation.
constexpr std::size_t keptSchedules = 16;

} // namespace

GemmShape gemmShapeOf(const format::PlanT &plan, const format::StepT &step, const Dims &dims,
                      bool accumulate) {
  const format::GemmT &work = *step.work.AsGemm();
  const format::BufferT &result = *plan.buffers[step.writes[0]];
  const format::BufferT &lhs = *plan.buffers[step.reads[0]];
  return {.m = evaluate(*result.rows, dims),
          .n = evaluate(*result.columns, dims),
          .k = evaluate(work.transposed_lhs ? *lhs.rows : *lhs.columns, dims),
          .lhs = typeOf(lhs),
          .rhs = typeOf(*plan.buffers[step.reads[1]]),
          .result = typeOf(result),
          .transposedLhs = work.transposed_lhs,
          .transposedRhs = work.transposed_rhs,
          .bias = work.bias,
          .fastAccum = work.fast_accum,
          .accumulate = accumulate};
}

Call::Call(const format::PlanT &plan) : addresses(plan.buffers.size()) {
  request.dims.resize(plan.dims);
  reset(format::Phase::Forward);
}

void Call::reset(format::Phase phase, const std::optional<Dims> &capacity) {
  request.phase = phase;
  request.capacity = capacity;
  std::ranges::fill(request.dims, Shape::dynamic);
  request.supplied.assign(addresses.size(), false);
  request.accumulated.assign(addresses.size(), false);
  std::ranges::fill(addresses, nullptr);
}

void Call::supply(BufferId id, void *address, bool accumulate) {
  addresses[id] = address;
  request.supplied[id] = true;
  request.accumulated[id] = accumulate;
}

Executor::Executor(const Device &device, const Module &module)
    : device(device), module(module), program(device.backend().load(module.artifact())) {
  if (program)
    return;
  std::vector<std::string> names;
  for (const auto &target : module.artifact().targets)
    names.push_back(target->name);
  fail("'{}' was compiled for {}, which this device cannot run; compile it for {}", module.name(),
       fmt::join(names, " and "), device.target());
}

const Schedule &Executor::scheduleFor(const Request &request) {
  for (const auto &[known, schedule] : schedules)
    if (known == request)
      return schedule;
  Schedule schedule = makeSchedule(
      plan(), request, [&](const format::StepT &step) { return prepare(step, request); });
  if (schedules.size() == keptSchedules)
    schedules.pop_back();
  return schedules.emplace_front(request, std::move(schedule)).second;
}

/// Returns the size of the step's workspace.
std::size_t Executor::prepare(const format::StepT &step, const Request &request) {
  if (!step.work.AsGemm())
    return 0;
  auto bytesFor = [&](const Dims &dims, bool accumulate) -> std::size_t {
    const GemmShape shape = gemmShapeOf(plan(), step, dims, accumulate);
    return shape.isEmpty() ? 0 : device.backend().prepare(shape);
  };
  // Adding to a result takes at least the room of overwriting it.
  return std::max(
      bytesFor(request.dims, request.accumulated[step.writes[0]]),
      request.capacity ? bytesFor(*request.capacity, step.phase == format::Phase::Backward) : 0);
}

void Executor::run(const Call &call, const Schedule &schedule, std::byte *arena, Stream stream) {
  auto inArena = [&](std::size_t offset) -> void * {
    return offset == Schedule::unplaced ? nullptr : arena + offset;
  };
  auto addressOf = [&](BufferId id) {
    return call.request.supplied[id] ? call.addresses[id] : inArena(schedule.offsets[id]);
  };

  device.backend().zero(arena, schedule.zeroedBytes, stream);
  for (const auto &[step, workspace] : schedule.entries) {
    refs.clear();
    for (BufferId id : step->writes) {
      refs.push_back(schedule.needed[id] ? addressOf(id) : nullptr);
      if (plan().buffers[id]->zeroed && call.request.supplied[id])
        device.backend().zero(refs.back(), sizeof(float), stream);
    }
    for (BufferId id : step->reads)
      refs.push_back(addressOf(id));
    if (step->work.AsLaunch())
      launch(*step, call.request, stream);
    else
      multiply(*step, call.request, inArena(workspace), stream);
  }
}

void Executor::launch(const format::StepT &step, const Request &request, Stream stream) {
  std::uint64_t accumulate = 0;
  for (std::size_t i = 0; i < step.writes.size(); ++i)
    if (request.accumulated[step.writes[i]])
      accumulate |= std::uint64_t(1) << i;
  const format::LaunchT &work = *step.work.AsLaunch();
  for (const auto &extent : work.extents)
    refs.push_back(std::bit_cast<void *>(evaluate(*extent, request.dims)));
  program->launch(work.kernel, refs, evaluate(*work.rows, request.dims), accumulate, stream);
}

void Executor::multiply(const format::StepT &step, const Request &request, void *workspace,
                        Stream stream) {
  const GemmShape shape =
      gemmShapeOf(plan(), step, request.dims, request.accumulated[step.writes[0]]);
  if (shape.isEmpty()) {
    // Only the tokens can be none, so there is no bias: this is a weight's gradient, or nothing.
    if (!shape.accumulate)
      device.backend().zero(refs[0], byteSize(shape.result, {shape.m, shape.n}), stream);
    return;
  }
  auto inverse = [&](std::size_t index) {
    return isFloat8(shape.lhs) ? static_cast<const float *>(refs[index]) : nullptr;
  };
  device.backend().gemm(shape,
                        {refs[0], refs[1], refs[2], inverse(3), inverse(4),
                         shape.bias ? refs.back() : nullptr, workspace},
                        stream);
}

} // namespace f8c::runtime
