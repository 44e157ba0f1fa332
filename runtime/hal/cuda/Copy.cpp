#include "runtime/hal/cuda/Copy.h"

#include "lib/support/Shape.h"
#include "runtime/hal/cuda/KernelArguments.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace f8c::runtime::cuda {
namespace {

using Axes = std::array<CopyAxis, CopyJob::maxAxes>;
static_assert(CopyJob::maxAxes == Shape::maxRank + 1);

/// Returns the fewest axes that describe the copy, in the order of the destination's strides. The
/// first axis is the run of bytes that is contiguous on both sides.
Axes mergeAxes(const TensorView &to, const TensorView &from) {
  const auto bytes = static_cast<std::int64_t>(sizeOf(to.dtype));
  Axes given = {};
  for (std::size_t axis = 0; axis < to.shape.rank(); ++axis)
    given[axis] = {to.shape[axis], to.strides[axis] * bytes, from.strides[axis] * bytes};
  std::ranges::sort(given, {}, [](const CopyAxis &axis) { return std::abs(axis.toStride); });

  Axes merged = {CopyAxis{.size = bytes, .toStride = 1, .fromStride = 1}};
  CopyAxis *last = merged.data();
  for (const CopyAxis &axis : given)
    if (axis.toStride == last->size * last->toStride &&
        axis.fromStride == last->size * last->fromStride)
      last->size *= axis.size;
    else if (axis.size > 1)
      *++last = axis;
  return merged;
}

/// Returns the copy as an untiled job, whose unit is the widest access that is always aligned.
CopyJob describe(const TensorView &to, const TensorView &from) {
  Axes axes = mergeAxes(to, from);
  std::int64_t edges =
      axes[0].size | std::bit_cast<std::int64_t>(to.data) | std::bit_cast<std::int64_t>(from.data);
  for (const CopyAxis &axis : std::span(axes).subspan(1))
    edges |= axis.toStride | axis.fromStride;
  const int unit = edges % 16 == 0 ? 16 : static_cast<int>(std::gcd(edges, 4));
  axes[0] = {.size = axes[0].size / unit, .toStride = unit, .fromStride = unit};

  CopyJob job = {.to = to.data, .from = from.data, .unitBytes = unit};
  std::ranges::copy_if(axes, job.axes, [](const CopyAxis &axis) { return axis.size > 1; });
  return job;
}

CopyJob inTiles(CopyJob job, int columns, int rows) {
  job.tileColumns = columns;
  job.tileRows = rows;
  job.tiles = ceilDiv(job.axes[0].size, columns) * ceilDiv(job.axes[1].size, rows);
  for (const CopyAxis &axis : std::span(job.axes).subspan(2))
    job.tiles *= axis.size;
  return job;
}

/// Tiles the copy for `f8c_copy`. A tile is a part of one long row, or as many short rows as fit,
/// whichever leaves fewer threads idle.
CopyJob inRows(const CopyJob &job) {
  constexpr int units = blockThreads * CopyJob::unitsPerThread;
  const auto columns = static_cast<int>(
      std::bit_ceil<std::uint64_t>(std::min<std::int64_t>(job.axes[0].size, blockThreads)));
  return std::ranges::min(inTiles(job, units, 1), inTiles(job, columns, units / columns), {},
                          &CopyJob::tiles);
}

/// Tiles the copy for `f8c_transpose`. Returns nothing unless the source and the destination have
/// their smallest strides along different axes, both long enough to fill a good part of a tile.
std::optional<CopyJob> inSquares(CopyJob job) {
  CopyAxis *densest = job.axes;
  for (CopyAxis &axis : job.axes)
    if (axis.fromStride != 0 && std::abs(axis.fromStride) < std::abs(densest->fromStride))
      densest = &axis;
  if (densest == job.axes || job.unitBytes > 4 ||
      std::min(job.axes[0].size, densest->size) < CopyJob::squareSide / 8)
    return std::nullopt;
  std::swap(job.axes[1], *densest);
  return inTiles(job, CopyJob::squareSide, CopyJob::squareSide);
}

} // namespace

CopyKernels::CopyKernels(const Gpu &gpu, CUmodule module)
    : gpu(gpu), copyKernel(gpu.find(module, "f8c_copy")),
      transposeKernel(gpu.find(module, "f8c_transpose")) {}

void CopyKernels::copy(const TensorView &to, const TensorView &from, Stream stream) const {
  const CopyJob untiled = describe(to, from);
  const std::optional<CopyJob> squares = inSquares(untiled);
  const CopyJob job = squares ? *squares : inRows(untiled);
  gpu.launchWith(squares ? transposeKernel : copyKernel, job.tiles, stream, job);
}

} // namespace f8c::runtime::cuda
