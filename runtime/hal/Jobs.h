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

/// Assembles the scales of a whole parameter from those of its shards, which lie `pieceBytes`
/// apart. A shard's scales start at the block of `blockRows` that holds its first row.
struct ScalesJob {
  F8C_HOST_DEVICE long long across() const {
    return (columns + whole.cellColumns() - 1) / whole.cellColumns();
  }
  F8C_HOST_DEVICE long long cells() const {
    return (rows + whole.cellRows() - 1) / whole.cellRows() * across();
  }

  /// Copies the scale of one cell. Cells are numbered in row-major order over the parameter.
  F8C_HOST_DEVICE void place(long long cell) const {
    const long long row = cell / across() * whole.cellRows(),
                    column = cell % across() * whole.cellColumns();
    const long long rank = row / shardRows, start = rank * shardRows / blockRows * blockRows;
    const char *own = static_cast<const char *>(from) + (rank * pieceBytes);
    const long long source = piece.indexOf(row - start, column),
                    target = whole.indexOf(row, column);
    if (whole.scales.tiled)
      static_cast<char *>(to)[target] = own[source];
    else
      static_cast<unsigned *>(to)[target] = reinterpret_cast<const unsigned *>(own)[source];
  }

  void *to;
  const void *from;
  ParameterGrid whole, piece;
  long long rows, columns, shardRows, blockRows, pieceBytes;
};

} // namespace f8c::runtime
