// Copies between strided views. Copy.cpp simplifies their axes, and chooses a kernel and its tiles.
// A tile spans the first two axes, so only finding it takes divisions.

struct CopyAxis {
  Index size, toStride, fromStride;
};

// Strides are in bytes. Sizes count units, which are what one access moves.
struct CopyJob {
  char *to;
  const char *from;
  CopyAxis across, down, outer[7];
  Index tiles;
  int tileColumns, tileRows, unitBytes;
};

struct CopyTile {
  F8C_DEVICE CopyTile(const CopyJob &job, Index index) : to(job.to), from(job.from) {
    columns = moveAlong(job.across, job.tileColumns, index);
    rows = moveAlong(job.down, job.tileRows, index);
#pragma unroll
    for (const CopyAxis &axis : job.outer)
      if (index > 0)
        moveAlong(axis, 1, index);
  }

  // Takes the tile's position along `axis` out of `index`, and returns its length there.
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

// Neighbouring threads take neighbouring columns. Each moves 8 units, with its loads in flight
// together: along the row if the tile has one, and else down a column.
template <typename Unit>
F8C_DEVICE void copyRows(const CopyJob &job, const CopyTile &tile) {
  constexpr int each = 8;
  const bool isOneRow = job.tileRows == 1;
  const int right = isOneRow ? blockThreads : 0, below = isOneRow ? 0 : job.tileRows / each;
  const int column = threadIdx.x % job.tileColumns, row = threadIdx.x / job.tileColumns;
  const char *from = tile.from + column * job.across.fromStride + row * job.down.fromStride;
  char *to = tile.to + column * job.across.toStride + row * job.down.toStride;
  const Index fromStep = right * job.across.fromStride + below * job.down.fromStride;
  const Index toStep = right * job.across.toStride + below * job.down.toStride;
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

extern "C" __global__ __launch_bounds__(blockThreads, 4) void f8c_copy(CopyJob job) {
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

// A unit has a word to itself, and the extra column puts those of one column in different banks.
constexpr int squareSide = 64;
using CopySquare = unsigned[squareSide][squareSide + 1];

// The source is dense down the tile and the destination across it. So neighbouring threads read
// down a column, and write along a row.
template <typename Unit>
F8C_DEVICE void transposeTile(const CopyJob &job, const CopyTile &tile, CopySquare &square) {
  constexpr int step = blockThreads / squareSide, each = squareSide / step;
  const int near = threadIdx.x % squareSide, far = threadIdx.x / squareSide;
  const char *from = tile.from + near * job.down.fromStride + far * job.across.fromStride;
  char *to = tile.to + near * job.across.toStride + far * job.down.toStride;
  unsigned units[each] = {};
#pragma unroll
  for (int i = 0; i < each; ++i, from += step * job.across.fromStride)
    if (near < tile.rows && far + i * step < tile.columns)
      units[i] = *reinterpret_cast<const Unit *>(from);
  __syncthreads(); // The block's previous tile may still be in use.
#pragma unroll
  for (int i = 0; i < each; ++i)
    square[near][far + i * step] = units[i];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < each; ++i, to += step * job.down.toStride)
    if (near < tile.columns && far + i * step < tile.rows)
      *reinterpret_cast<Unit *>(to) = square[far + i * step][near];
}

extern "C" __global__ __launch_bounds__(blockThreads, 4) void f8c_transpose(CopyJob job) {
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
