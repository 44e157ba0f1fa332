#include "runtime/hal/cuda/Copy.h"

#include "lib/support/Shape.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace f8c::runtime::cuda {
namespace {

/// As in Copy.cuh.
constexpr int threadsPerBlock = 256, unitsPerThread = 8, squareSide = 64;

struct Axis {
  std::int64_t size = 1, toStride = 0, fromStride = 0;
};

/// Innermost first, with sizes of 1 at the end. An element's bytes may need an axis of their own.
using Axes = std::array<Axis, Shape::maxRank + 1>;
static_assert(std::tuple_size_v<Axes> == 9, "Copy.cuh has that many");

/// `CopyJob` of Copy.cuh.
struct Job {
  void *to;
  const void *from;
  Axes axes = {};
  std::int64_t tiles = 0;
  int tileColumns = 0, tileRows = 0, unitBytes = 0;
};

/// The fewest axes that describe the copy, in the order of the destination's strides. The first is
/// the run of bytes that is contiguous on both sides.
Axes mergeAxes(const TensorView &to, const TensorView &from) {
  const auto bytes = static_cast<std::int64_t>(sizeOf(to.dtype));
  Axes given = {};
  for (std::size_t axis = 0; axis < to.shape.rank(); ++axis)
    given[axis] = {to.shape[axis], to.strides[axis] * bytes, from.strides[axis] * bytes};
  std::ranges::sort(given, {}, [](const Axis &axis) { return std::abs(axis.toStride); });

  Axes merged = {Axis{.size = bytes, .toStride = 1, .fromStride = 1}};
  Axis *last = merged.data();
  for (const Axis &axis : given)
    if (axis.toStride == last->size * last->toStride &&
        axis.fromStride == last->size * last->fromStride)
      last->size *= axis.size;
    else if (axis.size > 1)
      *++last = axis;
  return merged;
}

/// Counts the contiguous run in units of the widest access that is always aligned.
Job describe(const TensorView &to, const TensorView &from) {
  Axes axes = mergeAxes(to, from);
  std::int64_t edges =
      axes[0].size | std::bit_cast<std::int64_t>(to.data) | std::bit_cast<std::int64_t>(from.data);
  for (const Axis &axis : std::span(axes).subspan(1))
    edges |= axis.toStride | axis.fromStride;
  const int unit = edges % 16 == 0 ? 16 : static_cast<int>(std::gcd(edges, 4));
  axes[0] = {.size = axes[0].size / unit, .toStride = unit, .fromStride = unit};

  Job job = {.to = to.data, .from = from.data, .unitBytes = unit};
  std::ranges::copy_if(axes, job.axes.begin(), [](const Axis &axis) { return axis.size > 1; });
  return job;
}

Job inTiles(Job job, int columns, int rows) {
  job.tileColumns = columns;
  job.tileRows = rows;
  job.tiles = ceilDiv(job.axes[0].size, columns) * ceilDiv(job.axes[1].size, rows);
  for (const Axis &axis : std::span(job.axes).subspan(2))
    job.tiles *= axis.size;
  return job;
}

/// Tiles of one long row, or of as many short ones as fit, whichever leaves fewer threads idle.
Job inRows(const Job &job) {
  constexpr int units = threadsPerBlock * unitsPerThread;
  const auto columns = static_cast<int>(
      std::bit_ceil<std::uint64_t>(std::min<std::int64_t>(job.axes[0].size, threadsPerBlock)));
  return std::ranges::min(inTiles(job, units, 1), inTiles(job, columns, units / columns), {},
                          &Job::tiles);
}

/// Square tiles, if the source is densest along another axis than the destination, and both axes
/// are long enough to fill a good part of one.
std::optional<Job> inSquares(Job job) {
  Axis *densest = job.axes.data();
  for (Axis &axis : job.axes)
    if (axis.fromStride != 0 && std::abs(axis.fromStride) < std::abs(densest->fromStride))
      densest = &axis;
  if (densest == job.axes.data() || job.unitBytes > 4 ||
      std::min(job.axes[0].size, densest->size) < squareSide / 8)
    return std::nullopt;
  std::swap(job.axes[1], *densest);
  return inTiles(job, squareSide, squareSide);
}

} // namespace

CopyKernels::CopyKernels(const Gpu &gpu, CUmodule module)
    : gpu(gpu), copyKernel(gpu.find(module, "f8c_copy")),
      transposeKernel(gpu.find(module, "f8c_transpose")) {}

void CopyKernels::copy(const TensorView &to, const TensorView &from, Stream stream) const {
  const Job untiled = describe(to, from);
  const std::optional<Job> squares = inSquares(untiled);
  const Job job = squares ? *squares : inRows(untiled);
  gpu.launchWith(squares ? transposeKernel : copyKernel, job.tiles, stream, job);
}

} // namespace f8c::runtime::cuda
