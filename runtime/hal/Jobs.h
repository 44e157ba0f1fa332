// Host and device code both compile this file, so it includes nothing. Each `type` is an
// f8c::DType.
#ifndef F8C_RUNTIME_JOBS_H
#define F8C_RUNTIME_JOBS_H

#ifdef F8C_DEVICE
#define F8C_ANYWHERE F8C_DEVICE
#else
#define F8C_ANYWHERE inline
#endif

namespace f8c::runtime {

/// Raises `to[column / blockColumns]` to the bits of each magnitude in a matrix, compared as int32.
struct MeasureJob {
  int *to;
  const void *from;
  long long rows, columns, rowStride, columnStride;
  /// 1, a multiple of 8, or 0 for all.
  long long blockColumns;
  int type;
};

/// Sets `to[i]` to `from[i / repeat] / divisor`, or adds that, and rounds once.
struct ConvertJob {
  void *to;
  const void *from;
  long long count, repeat;
  float divisor;
  int toType, fromType, accumulate;
};

/// The inverse scales of an operand that was cast from a parameter, as `Scales` in Artifact.fbs
/// says.
struct ParameterGrid {
  /// The position of the scale for an element of the parameter: in bytes if tiled, else in f32.
  F8C_ANYWHERE long long indexOf(long long parameterRow, long long parameterColumn) const {
    const long long row = transposed ? parameterColumn : parameterRow,
                    along = transposed ? parameterRow : parameterColumn;
    if (!tiled)
      return (row / rows * rowStride) + (along / depth * depthStride);
    return (((row / 128 * rowStride) + (along / 128)) * 512) + (row % 32 * 16) +
           (row / 32 % 4 * 4) + (along / 32 % 4);
  }

  long long rows, depth, rowStride, depthStride;
  int tiled, transposed;
};

/// Makes the grid of a whole parameter from those of its shards, which lie `pieceBytes` apart. Each
/// of them starts at a block of `blockRows`.
struct ScalesJob {
  F8C_ANYWHERE long long cellRows() const { return whole.transposed ? whole.depth : whole.rows; }
  F8C_ANYWHERE long long cellColumns() const { return whole.transposed ? whole.rows : whole.depth; }
  F8C_ANYWHERE long long across() const { return (columns + cellColumns() - 1) / cellColumns(); }
  F8C_ANYWHERE long long cells() const { return (rows + cellRows() - 1) / cellRows() * across(); }

  F8C_ANYWHERE void place(long long cell) const {
    const long long row = cell / across() * cellRows(), column = cell % across() * cellColumns();
    const long long rank = row / shardRows, start = rank * shardRows / blockRows * blockRows;
    const char *own = static_cast<const char *>(from) + (rank * pieceBytes);
    const long long source = piece.indexOf(row - start, column),
                    target = whole.indexOf(row, column);
    if (whole.tiled)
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

#endif
