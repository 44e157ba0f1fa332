#pragma once

#include "runtime/hal/Backend.h"
#include "runtime/hal/cuda/Gpu.h"

namespace f8c::runtime::cuda {

/// Creates an event that records no timestamp.
Handle<CUevent> createEvent(const Gpu &gpu);

class EventFence : public Fence {
public:
  explicit EventFence(const Gpu &gpu) : gpu(gpu), event(createEvent(gpu)) {}

  void record(Stream stream) override;
  void await(Stream stream) override;
  bool hasPassed() override;

private:
  const Gpu &gpu;
  const Handle<CUevent> event;
};

} // namespace f8c::runtime::cuda
