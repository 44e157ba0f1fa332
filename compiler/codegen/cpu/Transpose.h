#pragma once

#include "compiler/codegen/Target.h"
#include "compiler/codegen/cpu/Emitter.h"

namespace f8c::compiler::cpu {

/// Transposes a tile of bytes. The tile is buffered row by row on the stack, where it stays in
/// cache, and is then written out as whole cache lines of the transposed matrix.
class Transposer {
public:
  /// Emits stack allocations, so construct it outside any loop.
  Transposer(Emitter &emit, Tile tile);

  /// Puts one vector at a position in the tile.
  void put(mlir::Value bytes, const Int &row, const Int &column) const;

  /// Writes the transpose of the tile's first `height` rows and `width` columns to `corner`, in a
  /// matrix whose rows are `stride` bytes apart. The stores are non-temporal if `streams` is true.
  void flush(mlir::Value corner, const Int &stride, const Int &height, const Int &width,
             mlir::Value streams) const;

private:
  void transposeBlock(const Int &row, const Int &column) const;

  Emitter &emit;
  Tile tile;
  /// The bytes between rows of `collected`.
  int64_t pitch;
  mlir::Value collected, transposed;
};

} // namespace f8c::compiler::cpu
