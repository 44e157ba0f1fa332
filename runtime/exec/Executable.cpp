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

void Executable::clearAmaxes(const Invocation &call, const ByRegion<std::byte *> &regions,
                             Stream stream) const {
  Backend &backend = backendOf(device);
  auto clear = [&](void *first, std::size_t bytes) {
    if (bytes == 0)
      return;
    if (backend.trace)
      backend.trace->begin({"clear_amaxes", call.frame.isBackward ? "backward" : "forward"},
                           stream);
    backend.zero(first, bytes, stream);
  };
  const Footprint &zeroed = call.layout().zeroed;
  clear(regions.scratch, zeroed.scratch);
  if (!call.isForward())
    return;
  clear(regions.tape, zeroed.tape);
  // The cache's other amaxes belong to casts that this call does not repeat.
  for (BufferId id = 0; zeroed.cache > 0 && id < plan.buffers.size(); ++id)
    if (scheduler.graph.cached[id] && plan.buffers[id].zeroed && call.needed[id])
      clear(call.frame.at(id), plan.buffers[id].bytesAt(call.size.dims));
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
  const StepRunner runner(backendOf(device), stream);
  const std::vector<ScheduledStep> &steps = call.pass().steps;
  for (std::size_t time = 0; time < steps.size(); ++time) {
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
