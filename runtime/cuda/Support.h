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
  /// Takes an f32 `product` whose rows are `stride` apart to the result: it applies the scales if
  /// `scales`, adds the bias, and rounds.
  void finishGemm(const GemmShape &shape, const GemmOperands &operands, const void *product,
                  std::int64_t stride, bool scales, Stream stream) const;

  /// Applies the block scales of float8, and rounds to bf16.
  void widenBlocks(void *to, const Operand &from, Stream stream) const;
  void copy(const TensorView &to, const TensorView &from, Stream stream) const;

private:
  const Gpu &gpu;
  Handle<CUmodule> module;
  CUfunction appendKernel, finishKernel, widenKernel, copyKernel;
};

} // namespace f8c::runtime::cuda
