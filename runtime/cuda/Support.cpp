#include "runtime/cuda/Support.h"

#include "lib/Shape.h"
#include "lib/cuda/Nvrtc.h"

#include <bit>

namespace f8c::runtime::cuda {
namespace {

/// Each of a block's threads gets a few.
constexpr std::int64_t elementsPerBlock = 1024;

} // namespace

std::string SupportKernels::source() {
  return std::string(f8c::cuda::numericsSource()) +
#include "runtime/cuda/Support.inc"
      ;
}

SupportKernels::SupportKernels(const Gpu &gpu)
    : gpu(gpu), module(gpu.compile(source())),
      appendKernel(gpu.find(module.get(), "f8c_append_amaxes")),
      finishKernel(gpu.find(module.get(), "f8c_finish_gemm")),
      widenKernel(gpu.find(module.get(), "f8c_widen_blocks")),
      copyKernel(gpu.find(module.get(), "f8c_copy")) {}

void SupportKernels::appendAmaxes(const HistoryTable *table, std::size_t count,
                                  Stream stream) const {
  gpu.launchWith(appendKernel, static_cast<std::int64_t>(count), stream, table);
}

void SupportKernels::finishGemm(const GemmShape &shape, const GemmOperands &operands,
                                const void *product, std::int64_t stride, bool scales,
                                Stream stream) const {
  struct Inverses {
    const float *first;
    std::int64_t stride;
  };
  gpu.launchWith(finishKernel, shape.m * ceilDiv(shape.n, elementsPerBlock), stream,
                 operands.result, product, operands.bias,
                 Inverses{scales ? operands.lhsInverse : nullptr, shape.lhsScales.rows},
                 Inverses{operands.rhsInverse, shape.rhsScales.rows}, shape.m, shape.n, stride,
                 static_cast<int>(shape.accumulate), static_cast<int>(shape.result));
}

void SupportKernels::widenBlocks(void *to, const Operand &from, Stream stream) const {
  struct Grid {
    const float *first;
    std::int64_t rows, depth;
    ScaleGrid::Strides strides;
    std::int64_t tiled;
  };
  const ScaleGrid &grid = from.grid;
  gpu.launchWith(widenKernel, ceilDiv(from.rows * from.k / 16, elementsPerBlock), stream, to,
                 from.data,
                 Grid{from.inverses, grid.rows, grid.depth, grid.stridesFor(from.rows, from.k),
                      grid.tiled ? 1 : 0},
                 from.rows, from.k, static_cast<int>(from.type));
}

void SupportKernels::copy(const TensorView &to, const TensorView &from, Stream stream) const {
  struct Axis {
    std::int64_t size = 1, toStride = 0, fromStride = 0;
  };
  std::array<Axis, Shape::maxRank> axes;
  auto bytes = static_cast<std::int64_t>(sizeOf(to.dtype));
  const std::size_t rank = to.shape.rank();
  for (std::size_t axis = 0; axis < rank; ++axis)
    axes[rank - 1 - axis] = {to.shape[axis], to.strides[axis] * bytes, from.strides[axis] * bytes};
  std::int64_t count = to.shape.elements();

  // Rows that are packed and aligned on both sides go 16 bytes at a time.
  std::int64_t addresses = (axes[0].size * bytes) | std::bit_cast<std::int64_t>(to.data) |
                           std::bit_cast<std::int64_t>(from.data);
  for (const Axis &axis : std::span(axes).subspan(1))
    addresses |= axis.toStride | axis.fromStride;
  if (axes[0].toStride == bytes && axes[0].fromStride == bytes && addresses % 16 == 0) {
    count = count * bytes / 16;
    axes[0] = {axes[0].size * bytes / 16, 16, 16};
    bytes = 16;
  }
  gpu.launchWith(copyKernel, ceilDiv(count, elementsPerBlock), stream, to.data, from.data, axes,
                 count, static_cast<int>(bytes));
}

} // namespace f8c::runtime::cuda
