#pragma once

/// The arguments of the builtin kernels, for both host and device code.

#include "f8c/DType.h"
#include "lib/numerics/ScaleLayout.h"

namespace f8c::runtime {

/// Computes the amaxes of a matrix. Each magnitude raises `to[column / blockColumns]`, which holds
/// the bits of an f32 and is compared as an int32.
struct MeasureJob {
  int *to;
  const void *from;
  long long rows, columns, rowStride, columnStride;
  /// 1, a multiple of 8, or 0 for all.
  long long blockColumns;
  DType type;
};

/// Sets `to[i]` to `from[i / repeat] / divisor`, or adds that to it, and rounds once.
struct ConvertJob {
  void *to;
  const void *from;
  long long count, repeat;
  float divisor;
  DType toType, fromType;
  int accumulate;
};

/// The inverse scales of a GEMM operand that is the cast of a parameter, or of its transpose.
struct ParameterGrid {
  /// Returns `scales.indexOf` for the operand's element that is at this place in the parameter.
  F8C_HOST_DEVICE long long indexOf(long long row, long long column) const {
    return scales.indexOf(transposed ? column : row, transposed ? row : column);
  }
  /// The rows and the columns of the parameter that share a scale.
  F8C_HOST_DEVICE long long cellRows() const { return transposed ? scales.depth : scales.rows; }
  F8C_HOST_DEVICE long long cellColumns() const { return transposed ? scales.rows : scales.depth; }

  ScaleIndexer scales;
  bool transposed;
};

/// Lays out the scales of a whole matrix from those of its shards, which lie `pieceBytes` apart. A
/// shard's scales start at the block of `blockRows` that holds its first row. They may be coarser
/// than the whole's, and f32 where those are tiled. If `from` is null, every scale is 1.
struct ScalesJob {
  F8C_HOST_DEVICE long long across() const {
    return (paddedColumns + whole.cellColumns() - 1) / whole.cellColumns();
  }
  F8C_HOST_DEVICE long long cells() const {
    return (paddedRows + whole.cellRows() - 1) / whole.cellRows() * across();
  }

  /// Returns the scale of an element: the bits of an f32, or a byte if the shards' are tiled.
  F8C_HOST_DEVICE unsigned scaleAt(long long row, long long column) const {
    if (!from)
      return 0x3F800000;
    const long long rank = row / shardRows, start = rank * shardRows / blockRows * blockRows;
    const unsigned char *own = static_cast<const unsigned char *>(from) + (rank * pieceBytes);
    const long long source = piece.indexOf(row - start, column);
    return piece.scales.tiled ? own[source] : reinterpret_cast<const unsigned *>(own)[source];
  }

  /// Writes the scale of one cell. Cells are numbered in row-major order over the matrix.
  F8C_HOST_DEVICE void place(long long cell) const {
    const long long row = cell / across() * whole.cellRows(),
                    column = cell % across() * whole.cellColumns();
    unsigned scale = 0;
    if (row < rows && column < columns) {
      scale = scaleAt(row, column);
      scale = whole.scales.tiled && !piece.scales.tiled ? MxTiles::encode(scale) : scale;
    }
    if (whole.scales.tiled)
      static_cast<unsigned char *>(to)[whole.indexOf(row, column)] = scale;
    else
      static_cast<unsigned *>(to)[whole.indexOf(row, column)] = scale;
  }

  void *to;
  const void *from;
  ParameterGrid whole, piece;
  long long rows, columns, shardRows, blockRows, pieceBytes;
  /// The cells beyond `rows` and `columns`, up to these, are set to zero.
  long long paddedRows, paddedColumns;
};

} // namespace f8c::runtime
