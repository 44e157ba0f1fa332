#pragma once

#include "lib/target/GemmRoute.h"
#include "runtime/hal/cuda/Copy.h"

namespace f8c::runtime::cuda {

/// The kernels of GemmPasses.cuh, which do the parts of a route that cuBLASLt does not. Their
/// module must outlive this object.
class GemmPasses {
public:
  GemmPasses(const Gpu &gpu, CUmodule module, const CopyKernels &copies);

  /// Enqueues what comes before the library's call, and returns that call's operands.
  GemmOperands before(const GemmShape &shape, const GemmRoute &route, GemmOperands operands,
                      Stream stream) const;
  /// Takes the route's f32 product, if it has one, to the result.
  void after(const GemmShape &shape, const GemmRoute &route, const GemmOperands &operands,
             Stream stream) const;

private:
  /// Rounds float8 to bf16, and applies its scales if they are by blocks.
  void widen(void *to, const Operand &from, Stream stream) const;

  const Gpu &gpu;
  const CopyKernels &copies;
  CUfunction widenKernel, tileKernel, finishKernel;
};

} // namespace f8c::runtime::cuda
