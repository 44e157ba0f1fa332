#pragma once

#include "runtime/hal/cuda/Copy.h"
#include "runtime/hal/cuda/GemmPasses.h"

namespace f8c::runtime::cuda {

/// The runtime's own kernels, compiled for a GPU as one module through the cache. They stay out of
/// artifacts so that the runtime is free to change them.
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
