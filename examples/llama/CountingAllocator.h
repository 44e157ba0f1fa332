#pragma once

#include "f8c/Device.h"

#include <algorithm>

/// Counts the device memory that a context takes. A real trainer would allocate from its own pool
/// here. The allocator serves one thread, and must outlive the context and its layers.
struct CountingAllocator {
  std::shared_ptr<void> operator()(std::size_t size) {
    const std::shared_ptr<void> memory = device.allocate(size);
    ++calls;
    peakBytes = std::max(peakBytes, bytes += size);
    return {memory.get(), [this, size, memory](void *) { bytes -= size; }};
  }

  f8c::Device device;
  std::size_t calls = 0, bytes = 0, peakBytes = 0;
};
