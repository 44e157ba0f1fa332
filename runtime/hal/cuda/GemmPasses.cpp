#include "runtime/hal/cuda/GemmPasses.h"

#include "lib/support/Shape.h"
#include "runtime/hal/cuda/KernelArguments.h"

namespace f8c::runtime::cuda {
namespace {

/// Each of a block's threads gets a few.
constexpr std::int64_t itemsPerBlock = 1024;

} // namespace

GemmPasses::GemmPasses(const Gpu &gpu, CUmodule module, const CopyKernels &copies)
    : gpu(gpu), copies(copies), widenKernel(gpu.find(module, "f8c_widen_blocks")),
      tileKernel(gpu.find(module, "f8c_tile_scales")),
      finishKernel(gpu.find(module, "f8c_finish_gemm")) {}

void GemmPasses::widen(void *to, const Operand &from, Stream stream) const {
  const ScaleLayout &grid = from.grid;
  gpu.launchWith(widenKernel, ceilDiv(from.rows * from.k / 16, itemsPerBlock), stream, to,
                 from.data,
                 BlockInverses{.first = grid.hasBlocks() ? from.inverses : nullptr,
                               .indexer = ScaleIndexer::of(grid, from.rows, from.k)},
                 from.rows, from.k, from.type);
}

GemmOperands GemmPasses::before(const GemmShape &shape, const GemmRoute &route,
                                GemmOperands operands, Stream stream) const {
  auto *workspace = static_cast<std::byte *>(operands.workspace);
  const std::int64_t k = route.call.k;
  if (route.widened) {
    void *lhs = workspace + route.widened->lhs, *rhs = workspace + route.widened->rhs;
    if (operands.enters(GemmStage::Widen, (shape.m + shape.n) * k * 3)) {
      widen(lhs, {operands.lhs, shape.lhs, shape.m, k, shape.lhsScales, operands.lhsInverse},
            stream);
      widen(rhs, {operands.rhs, shape.rhs, shape.n, k, shape.rhsScales, operands.rhsInverse},
            stream);
    }
    operands.lhs = lhs;
    operands.rhs = rhs;
  }
  if (route.tiled) {
    void *lhs = workspace + route.tiled->lhs, *rhs = workspace + route.tiled->rhs;
    const std::int64_t bytes = MxTiles::bytesFor(shape.m, k) + MxTiles::bytesFor(shape.n, k);
    if (operands.enters(GemmStage::Widen, bytes))
      gpu.launchWith(tileKernel, ceilDiv(bytes / 16, itemsPerBlock), stream,
                     TiledInverses{lhs, {operands.lhsInverse, shape.lhsScales.rows}, shape.m},
                     TiledInverses{rhs, {operands.rhsInverse, shape.rhsScales.rows}, shape.n}, k);
    operands.lhsInverse = static_cast<const float *>(lhs);
    operands.rhsInverse = static_cast<const float *>(rhs);
  }
  if (route.repeated) {
    const bool isLhs = shape.lhsScales.rows == 0;
    const float *&inverse = isLhs ? operands.lhsInverse : operands.rhsInverse;
    const Shape size = {isLhs ? route.call.m : route.call.n};
    void *vector = workspace + *route.repeated;
    if (operands.enters(GemmStage::Widen, byteSize(DType::F32, size)))
      copies.copy({vector, DType::F32, size, {}, {1}},
                  {const_cast<float *>(inverse), DType::F32, size, {}, {0}}, stream);
    inverse = static_cast<const float *>(vector);
  }
  if (route.product)
    operands.result = workspace + *route.product;
  return operands;
}

void GemmPasses::after(const GemmShape &shape, const GemmRoute &route, const GemmOperands &operands,
                       Stream stream) const {
  if (!route.product ||
      !operands.enters(GemmStage::Finish, shape.m * shape.n * (4 + sizeOf(shape.result))))
    return;
  gpu.launchWith(
      finishKernel, shape.m * ceilDiv(shape.n, itemsPerBlock), stream, operands.result,
      static_cast<std::byte *>(operands.workspace) + *route.product, operands.bias,
      Inverses{route.scalesProduct() ? operands.lhsInverse : nullptr, shape.lhsScales.rows},
      Inverses{operands.rhsInverse, shape.rhsScales.rows}, shape.m, shape.n, route.call.n,
      static_cast<int>(shape.accumulate), shape.result);
}

} // namespace f8c::runtime::cuda
