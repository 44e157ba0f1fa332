#pragma once

#include "runtime/hal/Backend.h"
#include "runtime/hal/cuda/Gpu.h"

namespace f8c::runtime::cuda {

/// Creates a non-blocking stream, which does not synchronize with the default stream.
Handle<CUstream> createStream(const Gpu &gpu);

StreamState inspect(const Gpu &gpu, Stream stream);

/// Captures the work that `work` enqueues on its stream as a CUDA graph. `gpu` must outlive the
/// result.
Replay capture(const Gpu &gpu, const std::function<void(Stream)> &work);

} // namespace f8c::runtime::cuda
