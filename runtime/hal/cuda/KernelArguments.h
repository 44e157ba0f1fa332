#pragma once

/// The arguments of the builtin kernels that only a GPU has, for both host and device code.

#include "lib/cuda/device/Block.h"
#include "runtime/hal/Jobs.h"
#include "runtime/hal/NormJobs.h"

namespace f8c::runtime::cuda {

/// One axis of a copy. `size` counts units, which are what one access moves. Strides are in bytes.
struct CopyAxis {
  std::int64_t size = 1, toStride = 0, fromStride = 0;
};

/// A copy between strided views, in tiles that span the first two axes.
struct CopyJob {
  /// One more than a tensor's rank, since the bytes of an element may need an axis of their own.
  static constexpr int maxAxes = 9;
  /// The units that a thread of `f8c_copy` moves, and the side of a tile of `f8c_transpose`.
  static constexpr int unitsPerThread = 8, squareSide = 64;

  void *to;
  const void *from;
  /// Innermost first, with sizes of 1 at the end.
  CopyAxis axes[maxAxes] = {};
  std::int64_t tiles = 0;
  int tileColumns = 0, tileRows = 0, unitBytes = 0;
};

/// The jobs of one `f8c_measure`. A kernel's arguments must stay under 4 KiB.
struct MeasureJobs {
  MeasureJob at[48];
};

/// The jobs of one `f8c_sum_squares`.
struct SquaresJobs {
  SquaresJob at[24];
  int count;
};

/// The ends that one `f8c_store_ends` takes.
struct EndsChunk {
  int at[512];
};

/// An operand's inverse scales: one for each row or, with a stride of 0, one for all rows.
struct Inverses {
  const float *first;
  std::int64_t stride;
};

/// The `Inverses` of an operand, all powers of two, and where to write them as `MxTiles`.
struct TiledInverses {
  void *to;
  Inverses from;
  std::int64_t rows;
};

/// An operand's inverse block scales. A null `first` stands for scales of 1.
struct BlockInverses {
  const float *first;
  ScaleIndexer indexer;
};

} // namespace f8c::runtime::cuda
