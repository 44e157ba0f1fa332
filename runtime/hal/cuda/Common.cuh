/// Helpers for the runtime's builtin kernels.
#pragma once

#include "lib/cuda/device/Numerics.cuh"
#include "runtime/hal/cuda/KernelArguments.h"

using namespace f8c;
using namespace f8c::runtime;
using namespace f8c::runtime::cuda;

/// A grid-stride loop over `count` elements.
#define F8C_EACH_ELEMENT(i, count)                                                                 \
  for (Index i = Index(blockIdx.x) * blockThreads + threadIdx.x; i < (count);                      \
       i += Index(gridDim.x) * blockThreads)

/// Runs a statement with `T` as the element type for `type`, which must be f32, f16 or bf16. A
/// macro is needed because NVRTC treats a generic lambda in a kernel as a host function.
#define F8C_WITH_WIDE_TYPE(type, ...)                                                              \
  if ((type) == DType::F32) {                                                                      \
    using T = F32;                                                                                 \
    __VA_ARGS__;                                                                                   \
  } else if ((type) == DType::F16) {                                                               \
    using T = F16;                                                                                 \
    __VA_ARGS__;                                                                                   \
  } else {                                                                                         \
    using T = BF16;                                                                                \
    __VA_ARGS__;                                                                                   \
  }
