#pragma once

#include "runtime/hal/Backend.h"
#include "runtime/hal/cuda/Gpu.h"

namespace f8c::runtime::cuda {

/// The kernels of Copy.cuh, in a module that must outlive this object.
class CopyKernels {
public:
  CopyKernels(const Gpu &gpu, CUmodule module);

  /// Implements `Backend::copy`.
  void copy(const TensorView &to, const TensorView &from, Stream stream) const;

private:
  const Gpu &gpu;
  CUfunction copyKernel, transposeKernel;
};

} // namespace f8c::runtime::cuda
