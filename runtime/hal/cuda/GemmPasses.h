#pragma once

#include "runtime/hal/Gemm.h"
#include "runtime/hal/cuda/Gpu.h"

namespace f8c::runtime::cuda {

/// Launches the kernels of GemmPasses.cuh. Their module must outlive this object.
class CudaGemmPasses : public GemmPasses {
public:
  CudaGemmPasses(const Gpu &gpu, CUmodule module);

  void widen(void *to, const Operand &from, Stream stream) const override;
  void tileScales(void *lhsTo, const Operand &lhs, void *rhsTo, const Operand &rhs,
                  Stream stream) const override;
  void finish(const FinishJob &job, Stream stream) const override;

private:
  const Gpu &gpu;
  CUfunction widenKernel, tileKernel, finishKernel;
};

} // namespace f8c::runtime::cuda
