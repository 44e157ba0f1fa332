#include "runtime/exec/Executable.h"

#include "lib/support/Fail.h"
#include "runtime/hal/Trace.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace f8c::runtime {
namespace {

thread_local std::uint64_t routedPasses = 0;

std::unique_ptr<Program> load(const Device &device, const Artifact &artifact, bool forReports) {
  const std::vector<CompiledPlan> &targets = forReports ? artifact.forReports : artifact.targets;
  if (forReports && targets.empty())
    fail("'{}' was compiled without the code for a report; compile it with the option 'report'",
         artifact.name);
  if (std::unique_ptr<Program> program = backendOf(device).load(targets))
    return program;
  std::vector<std::string> names(targets.size());
  std::ranges::transform(targets, names.begin(), &CompiledPlan::targetName);
  fail("'{}' was compiled for {}, which this device cannot run; compile it for {}", artifact.name,
       fmt::join(names, " and "), device.target());
}

} // namespace

Executable::Executable(const Device &device, const Module &module, const ExecutableOptions &options)
    : device(device), module(module), program(load(device, artifactOf(module), options.forReports)),
      plan(options.rewrite ? options.rewrite(program->plan) : program->plan),
      scheduler(plan, backendOf(device).gemmRules(), options.castPolicy) {}

void Executable::refuseCapture(Stream stream) const {
  if (hasRouting && backendOf(device).inspect(stream).capture)
    fail("a call with experts cannot be captured, since its GEMMs depend on each step's routing");
}

std::uint64_t Executable::routedPassesOnThread() { return routedPasses; }

void Executable::clear(const Invocation &call, void *amaxes, std::size_t bytes,
                       Stream stream) const {
  Backend &backend = backendOf(device);
  if (bytes == 0)
    return;
  if (backend.trace)
    backend.trace->begin({"clear_amaxes", call.frame.isBackward ? "backward" : "forward"}, stream);
  backend.zero(amaxes, bytes, stream);
}

void Executable::clearAmaxes(const Invocation &call, const ByRegion<std::byte *> &regions,
                             Stream stream) const {
  const Footprint &zeroed = call.layout().zeroed;
  clear(call, regions.scratch, zeroed.scratch, stream);
  if (!call.isForward())
    return;
  clear(call, regions.tape, zeroed.tape, stream);
  // The cache's other amaxes belong to casts that this call does not repeat.
  for (BufferId id = 0; zeroed.cache > 0 && id < plan.buffers.size(); ++id)
    if (scheduler.graph.cached[id] && plan.buffers[id].zeroed && call.needed[id])
      clear(call, call.frame.at(id), plan.buffers[id].bytesAt(call.size.dims), stream);
}

void Executable::run(Invocation &call, const ByRegion<std::byte *> &regions, std::byte *staging,
                     Stream stream) const {
  Backend &backend = backendOf(device);
  routedPasses += hasRouting ? 1 : 0;
  call.stageIn(backend, staging, stream);
  call.place(regions);
  clearAmaxes(call, regions, stream);
  try {
    runSteps(call, regions, stream);
    call.frame.hostEnds->finish();
  } catch (...) {
    call.frame.hostEnds->clear();
    throw;
  }
  if (call.observer)
    call.observer->afterPass();
  call.stageOut(backend, stream);
}

void Executable::runSteps(Invocation &call, const ByRegion<std::byte *> &regions,
                          Stream stream) const {
  const std::vector<ScheduledStep> &steps = call.pass().steps;
  for (std::uint32_t begin = 0; begin < steps.size();) {
    const std::uint32_t end = endOfLoop(plan, call.pass(), begin);
    if (const std::optional<std::uint32_t> loop = plan.steps[steps[begin].step].loop)
      runLoop(call, regions, stream, plan.loops[*loop], begin, end);
    else
      runRange(call, regions, stream, begin, end);
    begin = end;
  }
}

void Executable::runLoop(Invocation &call, const ByRegion<std::byte *> &regions, Stream stream,
                         const ChunkLoop &loop, std::uint32_t begin, std::uint32_t end) const {
  Frame &frame = call.frame;
  const Dims &dims = call.size.dims;
  const std::int64_t rows = loop.rows.at(dims);
  for (std::int64_t first = 0; first == 0 || first < rows; first += loop.chunk) {
    frame.dims[loop.dim] = loop.rowsAt(dims, first);
    for (const BufferId id : loop.chunks)
      frame.addresses[id] =
          frame.at<std::byte>(plan.wholeOf(id)) + plan.buffers[id].offsetOf({.first = first}, dims);
    for (const BufferId id : loop.sums)
      frame.accumulated[id] = first > 0;
    for (const BufferId id : loop.amaxes)
      if (first > 0 && call.needed[id])
        clear(call, frame.at(id), plan.buffers[id].bytesAt(frame.dims), stream);
    runRange(call, regions, stream, begin, end);
    if (call.observer)
      call.observer->afterChunk();
  }
}

void Executable::runRange(Invocation &call, const ByRegion<std::byte *> &regions, Stream stream,
                          std::uint32_t begin, std::uint32_t end) const {
  const StepRunner runner(backendOf(device), stream);
  const std::vector<ScheduledStep> &steps = call.pass().steps;
  for (std::uint32_t time = begin; time < end; ++time) {
    if (!maskWrites(scheduler.graph, call.pass(), steps[time], call.needed, call.frame.writeMask))
      continue;
    const Step &step = plan.steps[steps[time].step];
    const auto [region, offset] = call.layout().ofWorkspaces[time];
    call.frame.workspace = regions[region] + offset;
    if (call.observer)
      call.observer->beforeStep(step);
    runner.run(step, call.frame);
  }
}

} // namespace f8c::runtime
