#include "f8c/Context.h"

#include "lib/support/Fail.h"
#include "lib/support/Files.h"
#include "lib/support/Limits.h"
#include "runtime/Overflow.h"
#include "runtime/StateFile.h"
#include "runtime/memory/Settle.h"

namespace f8c {
namespace {

void refuseCapture(const runtime::SharedState &shared, Stream stream, std::string_view verb) {
  if (shared.useOf(stream).capture)
    fail("cannot {} scaling state during a capture", verb);
}

using Snapshot = runtime::ScalingState::Snapshot;

Snapshot readState(const runtime::SharedState &shared, std::string_view bytes,
                   std::string_view origin) try {
  return shared.scaling.read(bytes);
} catch (const Error &error) {
  fail("cannot load scaling state from {}: {}", origin, error.what());
}

void restore(runtime::SharedState &shared, Stream stream, const std::function<Snapshot()> &read) {
  const auto lock = shared.lock();
  refuseCapture(shared, stream, "load");
  Snapshot snapshot;
  if (shared.sharding) {
    // A rank with another history would cast its shard with another scale.
    shared.sharding->tools.transport.agreeOn(
        [&] { return runtime::ScalingState::describe(snapshot = read()); });
    shared.sharding->forgetWeights(stream);
  } else {
    snapshot = read();
  }
  shared.scaling.restore(snapshot, stream);
  ++shared.weights;
  shared.gradients.forgetSums();
  shared.advanceStep();
}

} // namespace

Context::Context(const Device &device, const ContextOptions &options)
    : impl(std::make_shared<runtime::SharedState>(device, options)) {
  setMemoryOptions(options.memory);
}

Context::Context(const Device &device, const Group &group, const ShardingOptions &sharding,
                 const ContextOptions &options)
    : Context(device, options) {
  ShardingOptions implied = sharding;
  implied.keepWeights |= options.keepCasts;
  impl->sharding = std::make_unique<runtime::Sharding>(*impl, group, implied);
}

const Device &Context::device() const { return alive(impl).device; }

void Context::setMemoryOptions(const MemoryOptions &options) {
  const auto lock = alive(impl).lock();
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

MemoryOptions Context::memoryOptions() const {
  const auto lock = alive(impl).lock();
  return impl->memory;
}

MemoryUse Context::memoryUse() const {
  const auto lock = alive(impl).lock();
  return impl->ledger->use;
}

Counters Context::counters() const {
  const auto lock = alive(impl).lock();
  return {impl->loads, impl->ledger->allocations};
}

void Context::finishGradients(const CallOptions &options) {
  const auto lock = alive(impl).lock();
  if (!impl->sharding)
    return;
  impl->useOf(options.stream);
  impl->sharding->reducer.finish(options.stream);
  impl->sharding->gatherer.expectUpdate();
}

void Context::forgetWeights(const CallOptions &options) {
  const auto lock = alive(impl).lock();
  impl->noteCapture(impl->useOf(options.stream));
  ++impl->weights;
  impl->gradients.forgetSums();
  for (runtime::LayerMemory *layer : impl->budget.layers())
    layer->values.outdate();
  if (impl->sharding)
    impl->sharding->forgetWeights(options.stream);
}

void Context::findOverflow(const TensorView &flag, const OverflowOptions &options) {
  const auto lock = alive(impl).lock();
  runtime::findOverflow(*impl, flag, options);
}

void Context::endStep(const EndStepOptions &options) {
  const auto lock = alive(impl).lock();
  const runtime::Use use = impl->useOf(options.stream);
  if (impl->sharding)
    impl->sharding->checkGradientsAreFinished();
  runtime::discardAmaxes(
      impl->device, impl->scaling, options,
      [&]() -> const runtime::JobKernels & { return impl->jobKernels(options.stream); });
  if (impl->sharding)
    impl->sharding->endStep(options.stream);
  impl->scaling.endStep(options.stream, use.capture.has_value());
  impl->noteCapture(use);
  impl->gradients.endStep();
  impl->advanceStep();
}

void Context::saveState(const std::filesystem::path &path, const CallOptions &options) const {
  writeFile(path, {saveStateToBytes(options)});
}

std::string Context::saveStateToBytes(const CallOptions &options) const {
  const auto lock = alive(impl).lock();
  refuseCapture(*impl, options.stream, "save");
  if (impl->sharding)
    impl->sharding->group.synchronize();
  return runtime::encodeState(impl->scaling.snapshot(options.stream));
}

void Context::loadState(const std::filesystem::path &path, const CallOptions &options) {
  restore(alive(impl), options.stream, [&] {
    const MappedFile file(path);
    return readState(*impl, file.bytes(), fmt::format("'{}'", path.string()));
  });
}

void Context::loadStateFromBytes(std::string_view bytes, const CallOptions &options) {
  restore(alive(impl), options.stream, [&] { return readState(*impl, bytes, "these bytes"); });
}

void Context::startReport() {
  const auto lock = alive(impl).lock();
  if (impl->sharding)
    fail("cannot report on sharded weights; make the report on one device");
  if (impl->report || impl->graph)
    fail("cannot start a report {}",
         impl->report ? "before the last is finished" : "in a graph's step");
  impl->report = std::make_unique<runtime::RunningReport>(impl->device, impl->allocator);
}

Report Context::finishReport(const CallOptions &options) {
  const auto lock = alive(impl).lock();
  if (!impl->report)
    fail("cannot finish a report that was not started");
  Report report = impl->report->findings.summarize();
  report.guesses = guessCounts(options);
  impl->report.reset();
  return report;
}

std::vector<GuessReport> Context::guessCounts(const CallOptions &options) const {
  const auto lock = alive(impl).lock();
  refuseCapture(*impl, options.stream, "report on");
  return impl->scaling.countGuesses(options.stream);
}

} // namespace f8c
