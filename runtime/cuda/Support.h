#pragma once

#include "runtime/Backend.h"
#include "runtime/cuda/Gpu.h"

namespace f8c::runtime::cuda {

/// The kernels of Support.cuh, compiled for a GPU through the cache. They stay out of artifacts so
/// that the runtime is free to change them.
class SupportKernels {
public:
  static std::string source();

  explicit SupportKernels(const Gpu &gpu);

  void appendAmaxes(const HistoryTable *table, std::size_t count, Stream stream) const;
  /// Adds the bias to an f32 `product` whose rows are `stride` apart, and rounds it to the result.
  void finishGemm(const GemmShape &shape, const GemmOperands &operands, const void *product,
                  std::int64_t stride, Stream stream) const;
  void copy(const TensorView &to, const TensorView &from, Stream stream) const;

private:
  template <typename... Arguments>
  void launch(CUfunction function, std::int64_t blocks, Stream stream,
              Arguments... arguments) const;

  const Gpu &gpu;
  Handle<CUmodule> module;
  CUfunction appendKernel, finishKernel, copyKernel;
};

} // namespace f8c::runtime::cuda
