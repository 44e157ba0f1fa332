#include "runtime/hal/cuda/Events.h"

namespace f8c::runtime::cuda {
namespace {

class EventFence : public Fence {
public:
  explicit EventFence(const Gpu &gpu) : gpu(gpu), event(createEvent(gpu)) {}

  void record(Stream stream) override {
    gpu.call("record an event", gpu.driver.recordEvent, event.get(), static_cast<CUstream>(stream));
  }

  void await(Stream stream) override {
    gpu.call("wait for an event", gpu.driver.waitForEvent, static_cast<CUstream>(stream),
             event.get(), 0);
  }

  bool hasPassed() override {
    // Outside relaxed mode, the query would invalidate a capture on another stream.
    const Gpu::Scope inside = gpu.enter(), relaxed = gpu.stepOutsideCapture();
    const CUresult state = gpu.driver.queryEvent(event.get());
    if (state != CUDA_ERROR_NOT_READY)
      gpu.check(state, "finish its work");
    return state == CUDA_SUCCESS;
  }

  void wait() override { gpu.call("finish its work", gpu.driver.synchronizeEvent, event.get()); }

private:
  const Gpu &gpu;
  const Handle<CUevent> event;
};

} // namespace

Handle<CUevent> createEvent(const Gpu &gpu) {
  CUevent event = nullptr;
  gpu.call("create an event", gpu.driver.createEvent, &event, CU_EVENT_DISABLE_TIMING);
  return {event, gpu.driver.destroyEvent};
}

std::unique_ptr<Fence> createEventFence(const Gpu &gpu) {
  return std::make_unique<EventFence>(gpu);
}

} // namespace f8c::runtime::cuda
