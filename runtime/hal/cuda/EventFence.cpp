#include "runtime/hal/cuda/EventFence.h"

namespace f8c::runtime::cuda {

Handle<CUevent> createEvent(const Gpu &gpu) {
  CUevent event = nullptr;
  gpu.call("create an event", gpu.driver.createEvent, &event, CU_EVENT_DISABLE_TIMING);
  return {event, gpu.driver.destroyEvent};
}

void EventFence::record(Stream stream) {
  gpu.call("record an event", gpu.driver.recordEvent, event.get(), static_cast<CUstream>(stream));
}

void EventFence::await(Stream stream) {
  gpu.call("wait for an event", gpu.driver.waitForEvent, static_cast<CUstream>(stream), event.get(),
           0);
}

bool EventFence::hasPassed() {
  // Outside relaxed mode, the query would invalidate a capture on another stream.
  const Gpu::Scope inside = gpu.enter(), relaxed = gpu.stepOutsideCapture();
  const CUresult state = gpu.driver.queryEvent(event.get());
  if (state != CUDA_ERROR_NOT_READY)
    gpu.check(state, "finish its work");
  return state == CUDA_SUCCESS;
}

} // namespace f8c::runtime::cuda
