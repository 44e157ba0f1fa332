#pragma once

#include "runtime/hal/Backend.h"
#include "runtime/hal/cuda/Gpu.h"

namespace f8c::runtime::cuda {

/// Its work does not wait for the default stream's.
Handle<CUstream> createStream(const Gpu &gpu);

StreamState inspect(const Gpu &gpu, Stream stream);

/// Makes a CUDA graph of what `work` puts on the stream that it is given. `gpu` must outlive it.
Replay capture(const Gpu &gpu, const std::function<void(Stream)> &work);

} // namespace f8c::runtime::cuda
