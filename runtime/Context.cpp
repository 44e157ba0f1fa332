#include "f8c/Context.h"

#include "lib/Fail.h"
#include "lib/Limits.h"
#include "runtime/memory/Settle.h"

namespace f8c {
namespace {

void refuseCapture(const runtime::SharedState &shared, Stream stream, std::string_view verb) {
  if (shared.useOf(stream).capture)
    fail("cannot {} scaling state during a capture", verb);
}

} // namespace

std::shared_ptr<runtime::Executor>
runtime::SharedState::executorFor(const Module &module, const format::ArtifactT &artifact) {
  std::erase_if(executors, [](const auto &entry) { return entry.second.expired(); });
  std::weak_ptr<Executor> &known = executors[&artifact];
  std::shared_ptr<Executor> executor = known.lock();
  if (!executor)
    known = executor = std::make_shared<Executor>(device, module, artifact, sharding.get());
  return executor;
}

runtime::Pools &runtime::SharedState::pools() {
  if (graph)
    return graph->memory.pools;
  return report ? report->pools : plainPools;
}

runtime::Use runtime::SharedState::useOf(Stream stream, std::uint64_t layer) const {
  auto [identity, capture] = device.backend().inspect(stream);
  if (graph && graph->isCaptured && !capture)
    fail("a call in a graph's step must go on the stream that the step is given");
  if (sharding && capture)
    fail("a call with sharded weights cannot be captured");
  if (report && capture && layer != 0)
    fail("a call cannot be captured while a report is being made");
  // A graph captures again only after a failure, so all its tries count as one.
  if (graph && capture)
    capture = 0;
  // The runs of one graph are ordered, whichever streams they go on.
  return {graph && stream == graph->stream ? &graph->memory : identity, layer, capture};
}

Context::Context(const Device &device, const MemoryOptions &options)
    : impl(std::make_shared<runtime::SharedState>(device)) {
  setMemoryOptions(options);
}

Context::Context(const Device &device, const Group &group, const ShardingOptions &sharding,
                 const MemoryOptions &memory)
    : Context(device, memory) {
  impl->sharding = std::make_unique<runtime::Sharding>(*impl, group, sharding);
}

const Device &Context::device() const { return impl->device; }

void Context::setMemoryOptions(const MemoryOptions &options) {
  runtime::checkPolicy(options.checkpoint);
  if (options.tapesPerLayer < 1 || options.tapesPerLayer > maxReservedTapes)
    fail("expected MemoryOptions::tapesPerLayer to be from 1 to {}, but got {}", maxReservedTapes,
         options.tapesPerLayer);
  if (options.tokens < 0 || options.tokens > maxElements)
    fail("expected MemoryOptions::tokens to be from 0 to {}, but got {}", maxElements,
         options.tokens);
  if (options.copyBytes > maxCopyBytes)
    fail("expected MemoryOptions::copyBytes to be at most {}, but got {}", maxCopyBytes,
         options.copyBytes);
  runtime::changeAndSettle(*impl, impl->memory, options, nullptr);
  impl->ledger->use.peakBytes = impl->ledger->use.bytes;
}

const MemoryOptions &Context::memoryOptions() const { return impl->memory; }

MemoryUse Context::memoryUse() const { return impl->ledger->use; }

void Context::finishGradients(const CallOptions &options) {
  if (!impl->sharding)
    return;
  impl->useOf(options.stream);
  impl->sharding->reducer.finish(options.stream);
}

void Context::forgetWeights(const CallOptions &options) {
  if (!impl->sharding)
    return;
  impl->useOf(options.stream);
  impl->sharding->forgetWeights(options.stream);
}

void Context::endStep(const CallOptions &options) {
  const bool isCaptured = impl->useOf(options.stream).capture.has_value();
  if (impl->sharding)
    impl->sharding->endStep(options.stream);
  impl->scaling.endStep(options.stream, isCaptured);
  ++impl->step;
}

void Context::saveState(const std::filesystem::path &path, const CallOptions &options) const {
  refuseCapture(*impl, options.stream, "save");
  if (impl->sharding)
    impl->sharding->group.synchronize();
  impl->scaling.save(path, options.stream);
}

void Context::loadState(const std::filesystem::path &path, const CallOptions &options) {
  refuseCapture(*impl, options.stream, "load");
  runtime::ScalingState::Snapshot snapshot;
  if (impl->sharding) {
    // A rank with another history would cast its shard with another scale.
    impl->sharding->tools.transport.agreeOn(
        [&] { return runtime::ScalingState::describe(snapshot = impl->scaling.read(path)); });
    impl->sharding->forgetWeights(options.stream);
  } else {
    snapshot = impl->scaling.read(path);
  }
  impl->scaling.restore(snapshot, options.stream);
  ++impl->step;
}

void Context::startReport() {
  if (impl->sharding)
    fail("cannot report on sharded weights; make the report on one device");
  if (impl->report || impl->graph)
    fail("cannot start a report {}",
         impl->report ? "before the last is finished" : "in a graph's step");
  impl->report = std::make_unique<runtime::RunningReport>(impl->device);
}

Report Context::finishReport(const CallOptions &options) {
  if (!impl->report)
    fail("cannot finish a report that was not started");
  Report report = impl->report->findings.summarize();
  report.guesses = guessCounts(options);
  impl->report.reset();
  return report;
}

std::vector<GuessReport> Context::guessCounts(const CallOptions &options) const {
  refuseCapture(*impl, options.stream, "report on");
  return impl->scaling.countGuesses(options.stream);
}

} // namespace f8c
