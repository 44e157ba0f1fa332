#include "runtime/SharedState.h"

#include "lib/support/Config.h"
#include "lib/support/Fail.h"
#include "runtime/alias/Borrows.h"

namespace f8c::runtime {

std::unique_ptr<const JobKernels> createJobKernels([[maybe_unused]] DeviceId device) {
#if F8C_CPU && F8C_CUDA
  return device.kind == DeviceKind::Cpu ? createCpuJobKernels()
                                        : createCudaJobKernels(device.index);
#elif F8C_CPU
  return createCpuJobKernels();
#else
  return createCudaJobKernels(device.index);
#endif
}

std::shared_ptr<Executor> SharedState::executorFor(const Module &module,
                                                   const format::ArtifactT &artifact) {
  std::erase_if(executors, [](const auto &entry) { return entry.second.expired(); });
  std::weak_ptr<Executor> &known = executors[&artifact];
  std::shared_ptr<Executor> executor = known.lock();
  if (!executor) {
    // A report is to see every cast.
    const bool holds = keepsCasts && &artifact == &artifactOf(module);
    known = executor = std::make_shared<Executor>(device, module, artifact, sharding.get(),
                                                  holds ? Sharing::Held : Sharing::AsPolicySays);
    ++loads;
  }
  return executor;
}

Pools &SharedState::pools() {
  if (graph)
    return graph->memory.pools;
  return report ? report->pools : plainPools;
}

Use SharedState::useOf(Stream stream, std::uint64_t layer) const {
  auto [identity, capture] = backendOf(device).inspect(stream);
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
  return {graph && stream == graph->stream ? &graph->memory : identity, layer, capture,
          layer == 0 || graph || capture ? nullptr : fences.of(identity)};
}

const JobKernels &SharedState::jobKernels(Stream stream) {
  if (loadedJobKernels)
    return *loadedJobKernels;
  if (stream && backendOf(device).inspect(stream).capture)
    fail("a captured call cannot load kernels; call findOverflow once before the capture");
  loadedJobKernels = createJobKernels(device.id());
  ++loads;
  return *loadedJobKernels;
}

void SharedState::advanceStep(std::uint64_t count) {
  step += count;
  if (count > 0)
    Borrows::closeAll(this);
}

Moment SharedState::momentOf(const Use &use) {
  noteCapture(use);
  weights += replaysUnseen && !use.capture ? 1 : 0;
  return {step, weights, use.capture};
}

} // namespace f8c::runtime
