#include "runtime/hal/cuda/GemmPasses.h"

#include "lib/support/Shape.h"
#include "runtime/hal/cuda/KernelArguments.h"

namespace f8c::runtime::cuda {
namespace {

/// The elements that one block processes, which is a few for each thread.
constexpr std::int64_t itemsPerBlock = 1024;

} // namespace

CudaGemmPasses::CudaGemmPasses(const Gpu &gpu, CUmodule module)
    : gpu(gpu), widenKernel(gpu.find(module, "f8c_widen_blocks")),
      tileKernel(gpu.find(module, "f8c_tile_scales")),
      finishKernel(gpu.find(module, "f8c_finish_gemm")) {}

void CudaGemmPasses::widen(void *to, const Operand &from, Stream stream) const {
  gpu.launchWith(widenKernel, ceilDiv(from.rows * from.k / 16, itemsPerBlock), stream, to,
                 from.data,
                 BlockInverses{.first = from.inverses,
                               .indexer = ScaleIndexer::of(from.grid, from.rows, from.k)},
                 from.rows, from.k, from.type);
}

void CudaGemmPasses::tileScales(void *lhsTo, const Operand &lhs, void *rhsTo, const Operand &rhs,
                                Stream stream) const {
  const std::int64_t bytes =
      MxTiles::bytesFor(lhs.rows, lhs.k) + MxTiles::bytesFor(rhs.rows, rhs.k);
  gpu.launchWith(tileKernel, ceilDiv(bytes / 16, itemsPerBlock), stream,
                 TiledInverses{lhsTo, {lhs.inverses, lhs.grid.rows}, lhs.rows},
                 TiledInverses{rhsTo, {rhs.inverses, rhs.grid.rows}, rhs.rows}, lhs.k);
}

void CudaGemmPasses::finish(const FinishJob &job, Stream stream) const {
  const std::int64_t rows = job.to.shape[0], columns = job.to.shape[1];
  gpu.launchWith(finishKernel, rows * ceilDiv(columns, itemsPerBlock), stream, job.to.data,
                 job.product.data, job.bias, Inverses{job.lhsInverse, job.lhsStride},
                 Inverses{job.rhsInverse, job.rhsStride}, rows, columns, job.product.strides[0],
                 static_cast<int>(job.accumulate), job.to.dtype);
}

} // namespace f8c::runtime::cuda
