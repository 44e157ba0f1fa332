#include "runtime/memory/ContextMemory.h"

#include "lib/support/Fail.h"

namespace f8c::runtime {

ContextMemory::ContextMemory(const Device &device, const ContextOptions &given)
    : keepsCasts(given.keepCasts),
      allocator(std::make_shared<BudgetedAllocator>(device, options.budget, given.allocator)),
      fences(backendOf(device)), backend(backendOf(device)) {}

Submission ContextMemory::submissionOn(Stream stream, std::uint64_t layer) {
  const auto [identity, capture] = backend.inspect(stream);
  if (!runningGraph)
    return {.stream = identity,
            .layer = layer,
            .capture = capture,
            .fence = layer == 0 || capture ? nullptr : fences.of(identity),
            .isInCallersGraph = capture.has_value()};
  if (runningGraph->isCaptured && !capture)
    fail("a call in a graph's step must go on the stream that the step is given");
  // The runs of one graph are ordered, whichever streams they go on. It captures again only after
  // a failure, so all of its captures count as one.
  return {.stream = stream == runningGraph->stream ? &runningGraph->memory : identity,
          .layer = layer,
          .capture = capture ? std::optional<std::uint64_t>(0) : std::nullopt};
}

Pools &ContextMemory::pools() {
  if (runningGraph)
    return runningGraph->memory.pools;
  return reportPools ? *reportPools : plainPools;
}

CallMemory ContextMemory::takeFor(const Invocation &call, const Submission &submission) {
  if (runningGraph && runningGraph->isCaptured)
    for (const Invocation::Binding &each : call.bindings)
      if (each.isWritten)
        runningGraph->memory.writes.emplace_back(each.view, &call.graph.plan.buffers[each.id]);

  const std::optional<std::size_t> staging = call.stagingBytes();
  const std::size_t scratch = call.schedule->bytes.scratch;
  auto take = [&]() -> std::optional<CallMemory> {
    try {
      return CallMemory{staging ? pools().staging.take(*staging, submission) : nullptr,
                        pools().scratch.take(scratch, submission)};
    } catch (const NoRoom &) {
      return std::nullopt;
    }
  };
  std::optional<CallMemory> memory = take();
  // The staging block that was taken may have been larger than the copies need.
  if (!memory && staging) {
    allocator->freeIdle();
    memory = take();
  }
  if (!memory && staging > options.copyBytes)
    fail("the memory budget has no room for this call's copies of strided or misaligned views, "
         "and zeros for absent tensors; set MemoryOptions::copyBytes to {} before the forward pass",
         staging.value_or(0));
  if (!memory)
    failOverBudget(options.budget.value_or(0),
                   allocator->busyBytes() + staging.value_or(0) + scratch);
  if (staging && !memory->staging)
    fail("a captured call cannot allocate, and this one has a view that needs a copy, or an absent "
         "result gradient; run it once on the same stream first");
  if (!memory->scratch)
    fail("a captured call cannot allocate, and its stream has too little scratch memory; reserve "
         "the layer's largest token count on that stream first");
  return std::move(*memory);
}

} // namespace f8c::runtime
