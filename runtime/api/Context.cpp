#include "lib/support/Fail.h"
#include "lib/support/Files.h"
#include "lib/support/Limits.h"
#include "lib/support/Shape.h"
#include "runtime/api/ContextImpl.h"

#include <xxhash.h>

namespace f8c {

using namespace runtime;

namespace {

void refuseCapture(Context::Impl &context, Stream stream, std::string_view verb) {
  if (context.submissionOn(stream).capture)
    fail("cannot {} scaling state during a capture", verb);
}

SavedHistories decodeFrom(const ScalingStore &store, std::string_view bytes,
                          std::string_view origin) try {
  return store.decode(bytes);
} catch (const Error &error) {
  fail("cannot load scaling state from {}: {}", origin, error.what());
}

/// Returns a line on each history, for the ranks to compare.
std::string describe(const SavedHistories &histories) {
  std::string text = "loads scaling state\n";
  for (const auto &[name, history] : histories)
    text += fmt::format(
        "loads a history '{}' with the checksum {:016x}\n", name,
        XXH3_64bits(history.newestFirst.data(), std::span(history.newestFirst).size_bytes()));
  return text;
}

void restore(Context::Impl &context, Stream stream, const std::function<SavedHistories()> &read) {
  const auto lock = context.mutex.lock();
  refuseCapture(context, stream, "load");
  SavedHistories histories;
  if (context.sharding) {
    // A rank with another history would cast its shard with another scale.
    context.sharding->communicator().agreeOn([&] { return describe(histories = read()); });
    context.sharding->forgetWeights(stream);
  } else {
    histories = read();
  }
  context.scaling.restore(histories, stream);
  ++context.memory.counters.weights;
  context.gradients.forgetSums();
  context.advanceStep();
}

} // namespace

Context::Context(const Device &device, const ContextOptions &options)
    : impl(std::make_shared<Impl>(device, options)) {
  setMemoryOptions(options.memory);
}

Context::Context(const Device &device, const Group &group, const ShardingOptions &sharding,
                 const ContextOptions &options)
    : Context(device, options) {
  ShardingOptions implied = sharding;
  implied.keepWeights |= options.keepCasts;
  impl->loadBuiltins(nullptr);
  impl->sharding = std::make_unique<Sharding>(device, group, implied, impl->memory, impl->scaling);
}

const Device &Context::device() const { return alive(impl).device; }

void Context::setMemoryOptions(const MemoryOptions &options) {
  const auto lock = alive(impl).mutex.lock();
  checkPolicy(options.checkpoint);
  if (options.tapesPerLayer < 1 || options.tapesPerLayer > maxReservedTapes)
    fail("expected MemoryOptions::tapesPerLayer to be from 1 to {}, but got {}", maxReservedTapes,
         options.tapesPerLayer);
  if (options.tokens < 0 || options.tokens > maxElements)
    fail("expected MemoryOptions::tokens to be from 0 to {}, but got {}", maxElements,
         options.tokens);
  if (options.copyBytes > maxCopyBytes)
    fail("expected MemoryOptions::copyBytes to be at most {}, but got {}", maxCopyBytes,
         options.copyBytes);
  impl->changeMemory(impl->memory.options, options);
  MemoryUse &use = impl->memory.allocator->use;
  use.peakBytes = use.bytes;
}

MemoryOptions Context::memoryOptions() const {
  const auto lock = alive(impl).mutex.lock();
  return impl->memory.options;
}

MemoryUse Context::memoryUse() const {
  const auto lock = alive(impl).mutex.lock();
  return impl->memory.allocator->use;
}

Counters Context::counters() const {
  const auto lock = alive(impl).mutex.lock();
  return {.loads = impl->loads, .allocations = impl->memory.allocator->allocations};
}

void Context::finishGradients(const CallOptions &options) {
  const auto lock = alive(impl).mutex.lock();
  if (!impl->sharding)
    return;
  impl->submissionOn(options.stream); // Refuses a capture.
  impl->sharding->finishGradients(options.stream);
}

void Context::forgetWeights(const CallOptions &options) {
  const auto lock = alive(impl).mutex.lock();
  impl->memory.counters.note(impl->submissionOn(options.stream));
  ++impl->memory.counters.weights;
  impl->gradients.forgetSums();
  for (LayerMemory *layer : impl->memory.planner.layers())
    layer->casts.outdate();
  if (impl->sharding)
    impl->sharding->forgetWeights(options.stream);
}

void Context::endStep(const EndStepOptions &options) {
  const auto lock = alive(impl).mutex.lock();
  const Submission submission = impl->submissionOn(options.stream);
  if (impl->sharding)
    impl->sharding->checkGradientsAreFinished();
  if (options.discard || !options.discardIf.isAbsent())
    impl->loadBuiltins(options.stream);
  impl->scaling.discardIfAsked(options);
  if (impl->sharding)
    impl->sharding->endStep(options.stream);
  impl->scaling.endStep(options.stream, submission.capture.has_value());
  impl->memory.counters.note(submission);
  impl->gradients.endStep();
  impl->advanceStep();
}

void Context::saveState(const std::filesystem::path &path, const CallOptions &options) const {
  writeFile(path, {saveStateToBytes(options)});
}

std::string Context::saveStateToBytes(const CallOptions &options) const {
  const auto lock = alive(impl).mutex.lock();
  refuseCapture(*impl, options.stream, "save");
  if (impl->sharding)
    impl->sharding->communicator().synchronize();
  return encodeState(impl->scaling.save(options.stream));
}

void Context::loadState(const std::filesystem::path &path, const CallOptions &options) {
  restore(alive(impl), options.stream, [&] {
    const MappedFile file(path);
    return decodeFrom(impl->scaling, file.bytes(), fmt::format("'{}'", path.string()));
  });
}

void Context::loadStateFromBytes(std::string_view bytes, const CallOptions &options) {
  restore(alive(impl), options.stream,
          [&] { return decodeFrom(impl->scaling, bytes, "these bytes"); });
}

void Context::startReport() {
  const auto lock = alive(impl).mutex.lock();
  if (impl->sharding)
    fail("cannot report on sharded weights; make the report on one device");
  if (impl->report || impl->memory.runningGraph)
    fail("cannot start a report {}",
         impl->report ? "before the last is finished" : "in a graph's step");
  impl->report = std::make_unique<RunningReport>(std::make_shared<BudgetedAllocator>(
      impl->device, BudgetedAllocator::noLimit, impl->callersAllocator));
  impl->memory.reportPools = &impl->report->pools;
}

Report Context::finishReport(const CallOptions &options) {
  const auto lock = alive(impl).mutex.lock();
  if (!impl->report)
    fail("cannot finish a report that was not started");
  refuseCapture(*impl, options.stream, "report on");
  Report report = impl->report->findings.summarize();
  report.guesses = impl->scaling.countGuesses(options.stream);
  impl->memory.reportPools = nullptr;
  impl->report.reset();
  return report;
}

std::vector<GuessReport> Context::guessCounts(const CallOptions &options) const {
  const auto lock = alive(impl).mutex.lock();
  refuseCapture(*impl, options.stream, "report on");
  return impl->scaling.countGuesses(options.stream);
}

} // namespace f8c
