#include "runtime/Executor.h"

#include "lib/support/Fail.h"
#include "lib/support/Shape.h"
#include "runtime/Inspector.h"
#include "runtime/hal/Trace.h"
#include "runtime/shard/Sharding.h"

#include <bit>
#include <set>

namespace f8c::runtime {
namespace {

// Layers that share an executor may run on several threads.
/// The current step's writes, then its reads, then its extents.
thread_local std::vector<void *> refs;
thread_local std::vector<std::int64_t> rowsOfParts;

std::unique_ptr<Program> load(const Device &device, const format::ArtifactT &artifact) {
  if (std::unique_ptr<Program> program = backendOf(device).load(artifact))
    return program;
  std::vector<std::string> names;
  names.reserve(artifact.targets.size());
  for (const auto &target : artifact.targets)
    names.push_back(target->name);
  fail("'{}' was compiled for {}, which this device cannot run; compile it for {}", artifact.name,
       fmt::join(names, " and "), device.target());
}

} // namespace

Executor::Executor(const Device &device, const Module &module, const format::ArtifactT &artifact,
                   const Sharding *sharding, Sharing sharing)
    : device(device), module(module), program(load(device, artifact)),
      sharded(sharding
                  ? std::make_unique<ShardedPlan>(program->target, sharding->group.rank(),
                                                  sharding->group.size(), sharding->tools.options)
                  : nullptr),
      scheduler(
          sharded ? sharded->target : program->target,
          [&backend = backendOf(device)](const GemmShape &shape) { return backend.prepare(shape); },
          sharded && sharing != Sharing::Held ? sharded->sharing() : sharing) {}

void Executor::select(Call &call, const Schedule &schedule) const {
  for (BufferId id = 0; call.given && id < call.needed.size(); ++id)
    call.needed[id] = call.needed[id] && !(*call.given)[id];
  findNeeded(scheduler.flow, call.passOf(schedule), call.needed, call.given);
  // Only its cast depends on a history, so this does not change with how casts share kernels.
  for (const auto &[record, history] : scheduler.flow.records)
    call.needed[record] = call.supplied[record] && (call.needed[record] || call.needed[history]);
}

bool Executor::runs(const Call &call, const Pass &pass, const Task &task) const {
  return std::ranges::any_of(pass.writesOf(task), [&](std::uint32_t write) -> bool {
    return call.needed[scheduler.flow.writes[write].buffer];
  });
}

bool Executor::reads(const Call &call, const Schedule &schedule, BufferId id) const {
  const Pass &pass = call.passOf(schedule);
  return std::ranges::any_of(pass.tasks, [&](const Task &task) {
    return std::ranges::count(plan().steps[task.step]->reads, id) > 0 && runs(call, pass, task);
  });
}

Effort Executor::effortOf(const Call &call, const Pass &pass, const Task &task) const {
  const Flow &flow = scheduler.flow;
  const format::StepT &step = *plan().steps[task.step];
  Effort effort;
  std::set<std::uint32_t> parts;
  for (const std::uint32_t index : pass.writesOf(task)) {
    const Flow::Write &write = flow.writes[index];
    if (!call.needed[write.buffer])
      continue;
    effort.bytes += bytesWritten(flow.target, step, write.position, call.extents.dims);
    if (parts.insert(write.part).second)
      effort += fixedEffortOf(flow.target, step, flow.parts[write.part], call.extents.dims);
  }
  return effort;
}

void Executor::run(const Call &call, const Schedule &schedule, const ByRegion<std::byte *> &regions,
                   Stream stream) {
  const Pass &pass = call.passOf(schedule);
  const Layout &layout =
      call.kind == Call::Kind::Backward ? schedule.backwardLayout : schedule.forwardLayout;
  auto at = [&](const Place &place) -> void * { return regions[place.region] + place.offset; };
  auto addressOf = [&](BufferId id) {
    return call.supplied[id] ? call.addresses[id] : at(layout.ofBuffers[id]);
  };

  Trace *trace = backendOf(device).trace;
  const bool isBackward = call.kind == Call::Kind::Backward;
  auto clear = [&](void *first, std::size_t bytes) {
    if (trace && bytes > 0)
      trace->begin({"clear_amaxes", isBackward ? "backward" : "forward"}, stream);
    if (bytes > 0)
      backendOf(device).zero(first, bytes, stream);
  };
  clear(regions.scratch, layout.zeroed.scratch);
  if (call.kind == Call::Kind::Forward) {
    clear(regions.tape, layout.zeroed.tape);
    for (BufferId id = 0; layout.zeroed.shared > 0 && id < call.needed.size(); ++id)
      if (const format::BufferT &buffer = *plan().buffers[id];
          scheduler.flow.held[id] && buffer.zeroed && call.needed[id])
        clear(addressOf(id), byteSize(buffer, call.extents.dims));
  }
  for (std::size_t time = 0; time < pass.tasks.size(); ++time) {
    const Task &task = pass.tasks[time];
    if (!runs(call, pass, task))
      continue;
    const format::StepT &step = *plan().steps[task.step];
    refs.assign(step.writes.size(), nullptr);
    for (const std::uint32_t index : pass.writesOf(task))
      if (const Flow::Write &write = scheduler.flow.writes[index];
          call.needed[write.buffer] && write.position < refs.size())
        refs[write.position] = addressOf(write.buffer);
    for (const BufferId id : step.reads) {
      const BufferId kept = scheduler.flow.sourceWhenRedone(id);
      refs.push_back(addressOf(isBackward && schedule.kept[kept] ? kept : id));
    }
    if (call.inspector)
      call.inspector->look(step, std::span(refs).last(step.reads.size()));
    auto span = [&](const std::string &name) -> Trace::Span {
      const bool isRedone = step.phase == format::Phase::Forward;
      return {name, isBackward ? (isRedone ? "recompute" : "backward") : "forward",
              effortOf(call, pass, task)};
    };
    if (const format::LaunchT *work = step.work.AsLaunch()) {
      if (trace)
        trace->begin(span(program->target.kernels[work->kernel]->symbol), stream);
      launch(task.step, call, stream);
    } else if (const format::GemmT *gemm = step.work.AsGemm()) {
      const GemmShape shape =
          gemmShapeOf(plan(), step, call.extents.dims, call.accumulated[step.writes[0]]);
      multiply(shape, at(layout.ofWorkspaces[time]),
               trace ? trace->watch(shape, span(gemm->name), stream) : nullptr, stream);
    }
  }
  if (call.inspector)
    call.inspector->lookAtOutputs();
}

void Executor::launch(std::uint32_t index, const Call &call, Stream stream) {
  const format::StepT &step = *plan().steps[index];
  std::uint64_t accumulate = 0;
  for (std::size_t i = 0; i < step.writes.size(); ++i)
    if (call.accumulated[step.writes[i]])
      accumulate |= std::uint64_t(1) << i;
  const format::LaunchT &work = *step.work.AsLaunch();
  for (const auto &extent : work.extents)
    refs.push_back(std::bit_cast<void *>(evaluate(*extent, call.extents.dims)));
  rowsOfParts.clear();
  for (const auto &part : work.parts)
    rowsOfParts.push_back(part->rows < 0 ? evaluate(*work.rows, call.extents.dims) : part->rows);
  launch(index, refs, rowsOfParts, accumulate, stream);
}

void Executor::launch(std::uint32_t step, std::vector<void *> &arguments,
                      std::span<const std::int64_t> rows, std::uint64_t accumulate, Stream stream) {
  const format::LaunchT &work = *plan().steps[step]->work.AsLaunch();
  LaunchSize size;
  for (std::size_t part = 0; part < rows.size(); ++part) {
    if (work.parts[part]->rows >= 0)
      arguments.push_back(std::bit_cast<void *>(rows[part]));
    size.rows += rows[part];
    size.tiles += countTiles(*work.parts[part], rows[part]);
  }
  program->launch(work.kernel, arguments, size, accumulate, stream);
}

void Executor::multiply(const GemmShape &shape, void *workspace, GemmWatcher watcher,
                        Stream stream) {
  if (shape.isEmpty()) {
    // Only the tokens can be none, so there is no bias: this is a weight's gradient, or nothing.
    if (!shape.accumulate)
      backendOf(device).zero(refs[0], byteSize(shape.result, {shape.m, shape.n}), stream);
    return;
  }
  GemmOperands operands = operandsOf(shape, refs[0], std::span(refs).subspan(1), workspace);
  operands.watcher = std::move(watcher);
  backendOf(device).gemm(shape, operands, stream);
}

} // namespace f8c::runtime
