#pragma once

#include "runtime/hal/Backend.h"
#include "runtime/hal/cuda/Gpu.h"

namespace f8c::runtime::cuda {

/// Creates an event that records no timestamp.
Handle<CUevent> createEvent(const Gpu &gpu);

/// Create a clock and a fence that are built on CUDA events. `gpu` must outlive them.
std::unique_ptr<Clock> createEventClock(const Gpu &gpu);
std::unique_ptr<Fence> createEventFence(const Gpu &gpu);

} // namespace f8c::runtime::cuda
