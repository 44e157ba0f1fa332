/// Kernels that copy between strided views. Copy.cpp merges the views' axes, and chooses a kernel
/// and a tile size. A tile spans the first two axes, so a kernel divides only to locate its tile.
#pragma once

#include "runtime/hal/cuda/Common.cuh"

struct CopyTile {
  F8C_DEVICE CopyTile(const CopyJob &job, Index index)
      : to(static_cast<char *>(job.to)), from(static_cast<const char *>(job.from)) {
    columns = moveAlong(job.axes[0], job.tileColumns, index);
    rows = moveAlong(job.axes[1], job.tileRows, index);
#pragma unroll
    for (int axis = 2; axis < CopyJob::maxAxes; ++axis)
      if (index > 0)
        moveAlong(job.axes[axis], 1, index);
  }

  /// Removes the tile's coordinate along `axis` from `index`, and advances both pointers to it.
  /// Returns the tile's length along that axis.
  F8C_DEVICE int moveAlong(const CopyAxis &axis, int length, Index &index) {
    const Index count = (axis.size + length - 1) / length, first = index % count * length;
    index /= count;
    to += first * axis.toStride;
    from += first * axis.fromStride;
    return axis.size - first < length ? axis.size - first : length;
  }

  char *to;
  const char *from;
  int columns, rows;
};

/// Copies a tile, with adjacent threads on adjacent columns. Each thread moves 8 units and issues
/// their loads together. They lie along the row if the tile has only one, and otherwise down a
/// column.
template <typename Unit>
F8C_DEVICE void copyRows(const CopyJob &job, const CopyTile &tile) {
  constexpr int each = CopyJob::unitsPerThread;
  const CopyAxis &across = job.axes[0], &down = job.axes[1];
  const bool isOneRow = job.tileRows == 1;
  const int right = isOneRow ? blockThreads : 0, below = isOneRow ? 0 : job.tileRows / each;
  const int column = threadIdx.x % job.tileColumns, row = threadIdx.x / job.tileColumns;
  const char *from = tile.from + column * across.fromStride + row * down.fromStride;
  char *to = tile.to + column * across.toStride + row * down.toStride;
  const Index fromStep = right * across.fromStride + below * down.fromStride;
  const Index toStep = right * across.toStride + below * down.toStride;
  auto isInside = [&](int i) {
    return column + i * right < tile.columns && row + i * below < tile.rows;
  };
  Unit units[each] = {};
#pragma unroll
  for (int i = 0; i < each; ++i, from += fromStep)
    if (isInside(i))
      units[i] = *reinterpret_cast<const Unit *>(from);
#pragma unroll
  for (int i = 0; i < each; ++i, to += toStep)
    if (isInside(i))
      *reinterpret_cast<Unit *>(to) = units[i];
}

#ifndef F8C_MIN_BLOCKS_f8c_copy
#define F8C_MIN_BLOCKS_f8c_copy 4
#endif
extern "C" __global__ __launch_bounds__(blockThreads,
                                        F8C_MIN_BLOCKS_f8c_copy) void f8c_copy(CopyJob job) {
  for (Index index = blockIdx.x; index < job.tiles; index += gridDim.x) {
    const CopyTile tile(job, index);
    if (job.unitBytes == 16)
      copyRows<uint4>(job, tile);
    else if (job.unitBytes == 4)
      copyRows<unsigned>(job, tile);
    else if (job.unitBytes == 2)
      copyRows<unsigned short>(job, tile);
    else
      copyRows<unsigned char>(job, tile);
  }
}

/// Shared memory for a transpose. Each unit takes a 32-bit word, and an extra column avoids bank
/// conflicts.
constexpr int squareSide = CopyJob::squareSide;
using CopySquare = unsigned[squareSide][squareSide + 1];

/// Transposes a tile whose source is contiguous down the columns, and whose destination is
/// contiguous along the rows. Both the reads and the writes are coalesced.
template <typename Unit>
F8C_DEVICE void transposeTile(const CopyJob &job, const CopyTile &tile, CopySquare &square) {
  constexpr int step = blockThreads / squareSide, each = squareSide / step;
  const CopyAxis &across = job.axes[0], &down = job.axes[1];
  const int near = threadIdx.x % squareSide, far = threadIdx.x / squareSide;
  const char *from = tile.from + near * down.fromStride + far * across.fromStride;
  char *to = tile.to + near * across.toStride + far * down.toStride;
  unsigned units[each] = {};
#pragma unroll
  for (int i = 0; i < each; ++i, from += step * across.fromStride)
    if (near < tile.rows && far + i * step < tile.columns)
      units[i] = *reinterpret_cast<const Unit *>(from);
  __syncthreads(); // The block's previous tile may still be in use.
#pragma unroll
  for (int i = 0; i < each; ++i)
    square[near][far + i * step] = units[i];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < each; ++i, to += step * down.toStride)
    if (near < tile.columns && far + i * step < tile.rows)
      *reinterpret_cast<Unit *>(to) = square[far + i * step][near];
}

#ifndef F8C_MIN_BLOCKS_f8c_transpose
#define F8C_MIN_BLOCKS_f8c_transpose 4
#endif
extern "C" __global__
__launch_bounds__(blockThreads, F8C_MIN_BLOCKS_f8c_transpose) void f8c_transpose(CopyJob job) {
  __shared__ CopySquare square;
  for (Index index = blockIdx.x; index < job.tiles; index += gridDim.x) {
    const CopyTile tile(job, index);
    if (job.unitBytes == 4)
      transposeTile<unsigned>(job, tile, square);
    else if (job.unitBytes == 2)
      transposeTile<unsigned short>(job, tile, square);
    else
      transposeTile<unsigned char>(job, tile, square);
  }
}
