#include "runtime/Executor.h"

#include "lib/Fail.h"
#include "lib/Shape.h"
#include "runtime/Inspector.h"

#include <bit>

namespace f8c::runtime {
namespace {

/// Enough for both phases at several sizes, with and without accumulation.
constexpr std::size_t keptSchedules = 16;

} // namespace

Call::Call(const format::PlanT &plan) : addresses(plan.buffers.size()) {
  request.dims.resize(plan.dims);
  reset(format::Phase::Forward);
}

void Call::reset(format::Phase phase, const std::optional<Dims> &capacity) {
  request.phase = phase;
  request.capacity = capacity;
  inspector = nullptr;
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

Executor::Executor(const Device &device, const Module &module, const format::ArtifactT &artifact)
    : device(device), module(module), program(device.backend().load(artifact)) {
  if (program)
    return;
  std::vector<std::string> names;
  names.reserve(artifact.targets.size());
  for (const auto &target : artifact.targets)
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
  std::size_t bytes = bytesFor(request.dims, request.accumulated[step.writes[0]]);
  if (!request.capacity)
    return bytes;
  // Adding to a result takes at least the room of overwriting it.
  const bool mayAdd = step.phase == format::Phase::Backward;
  bytes = std::max(bytes, bytesFor(*request.capacity, mayAdd));
  // Under block scales, a size that has to be padded may take more than a larger one that does not.
  if (!gemmShapeOf(plan(), step, request.dims).lhsScales.hasBlocks())
    return bytes;
  Dims ragged = *request.capacity;
  for (std::int64_t &size : ragged)
    size -= size > 1 ? 1 : 0;
  return std::max(bytes, bytesFor(ragged, mayAdd));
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
        device.backend().zero(refs.back(), byteSize(*plan().buffers[id], call.request.dims),
                              stream);
    }
    for (BufferId id : step->reads)
      refs.push_back(addressOf(id));
    if (call.inspector)
      call.inspector->look(*step, std::span(refs).last(step->reads.size()), schedule.needed);
    if (step->work.AsLaunch())
      launch(*step, call.request, stream);
    else if (step->work.AsGemm())
      multiply(*step, call.request, inArena(workspace), stream);
  }
  if (call.inspector)
    call.inspector->lookAtOutputs(call.addresses);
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
  device.backend().gemm(shape, operandsOf(shape, refs[0], std::span(refs).subspan(1), workspace),
                        stream);
}

} // namespace f8c::runtime
