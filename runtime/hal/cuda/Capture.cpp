#include "runtime/hal/cuda/Capture.h"

#include "lib/support/Fail.h"

namespace f8c::runtime::cuda {
namespace {

/// Captures `work` on a new non-blocking stream. The default stream cannot be captured, and
/// capturing a blocking stream would forbid work on the default stream meanwhile.
Handle<CUgraph> record(const Gpu &gpu, const std::function<void(Stream)> &work) {
  const Driver &driver = gpu.driver;
  const Handle<CUstream> stream = createStream(gpu);
  // Other threads, such as a data loader's, stay free to allocate and to release.
  const Gpu::Scope scope = gpu.postponeReleases();
  gpu.call("begin a capture", driver.beginCapture, stream.get(),
           CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  CUgraph graph = nullptr;
  try {
    const Gpu::Scope outside = gpu.leave();
    work(stream.get());
  } catch (...) {
    if (driver.endCapture(stream.get(), &graph) == CUDA_SUCCESS)
      driver.destroyGraph(graph);
    throw;
  }
  gpu.call("capture the step, which must not allocate, free or wait for the GPU", driver.endCapture,
           stream.get(), &graph);
  return {graph, driver.destroyGraph};
}

} // namespace

Handle<CUstream> createStream(const Gpu &gpu) {
  CUstream stream = nullptr;
  gpu.call("create a stream", gpu.driver.createStream, &stream, CU_STREAM_NON_BLOCKING);
  return {stream, gpu.driver.destroyStream};
}

StreamState inspect(const Gpu &gpu, Stream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  gpu.call("use the stream", gpu.driver.getCapture, static_cast<CUstream>(stream), &status, &id);
  if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
    fail("an earlier error has spoilt the capture of this stream");
  // `CU_STREAM_PER_THREAD` names a different stream on each thread.
  thread_local char thread;
  return {stream == CU_STREAM_PER_THREAD ? &thread : stream,
          status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? std::optional(id) : std::nullopt};
}

Replay capture(const Gpu &gpu, const std::function<void(Stream)> &work) {
  const Gpu::Scope scope = gpu.enter();
  CUgraphExec created = nullptr;
  gpu.call("prepare a graph", gpu.driver.instantiate, &created, record(gpu, work).get(), 0);
  const std::shared_ptr<CUgraphExec_st> graph(created, gpu.driver.destroyExecutable);
  return [&gpu, graph](Stream stream) {
    gpu.call("launch a graph", gpu.driver.launchGraph, graph.get(), static_cast<CUstream>(stream));
  };
}

} // namespace f8c::runtime::cuda
