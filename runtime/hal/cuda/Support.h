#pragma once

#include "runtime/hal/cuda/Copy.h"
#include "runtime/hal/cuda/GemmPasses.h"

namespace f8c::runtime::cuda {

/// The builtin kernels that every CUDA backend needs, compiled as one module through the cache.
/// Artifacts do not store them, so the runtime is free to change them.
class SupportKernels {
  const Gpu &gpu;
  Handle<CUmodule> module;
  CUfunction appendKernel;

public:
  static f8c::cuda::Source source();

  explicit SupportKernels(const Gpu &gpu);

  void appendAmaxes(const HistoryTable *table, std::size_t count, Stream stream) const;

  const CopyKernels copies{gpu, module.get()};
  const GemmPasses gemmPasses{gpu, module.get(), copies};
};

} // namespace f8c::runtime::cuda
