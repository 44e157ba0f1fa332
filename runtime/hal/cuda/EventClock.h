#pragma once

#include "runtime/hal/Backend.h"
#include "runtime/hal/cuda/Gpu.h"

namespace f8c::runtime::cuda {

/// A clock whose marks are CUDA events. The events are reused after each `read`.
class EventClock : public Clock {
public:
  explicit EventClock(const Gpu &gpu) : gpu(gpu) {}

  void mark(Stream stream) override;
  std::vector<double> read() override;

private:
  const Gpu &gpu;
  std::vector<Handle<CUevent>> events;
  std::size_t used = 0;
};

} // namespace f8c::runtime::cuda
