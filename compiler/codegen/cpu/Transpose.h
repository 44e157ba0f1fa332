#pragma once

#include "compiler/codegen/Target.h"
#include "compiler/codegen/cpu/Emitter.h"

namespace f8c::compiler::cpu {

/// Turns a tile of bytes. The tile collects row by row on the stack, where it stays in cache, and
/// leaves as whole cache lines of the transposed matrix.
class Transposer {
public:
  /// Allocates, so construct it outside any loop.
  Transposer(Emitter &emit, Tile tile);

  /// Puts one vector at a position in the tile.
  void put(mlir::Value bytes, const Int &row, const Int &column) const;

  /// Writes the tile's first `height` rows and `width` columns, turned, to `corner`, in a matrix
  /// whose rows are `stride` apart. `streams` says to bypass the caches.
  void flush(mlir::Value corner, const Int &stride, const Int &height, const Int &width,
             mlir::Value streams) const;

private:
  void turnBlock(const Int &row, const Int &column) const;

  Emitter &emit;
  Tile tile;
  /// The bytes between rows of `collected`.
  int64_t pitch;
  mlir::Value collected, turned;
};

} // namespace f8c::compiler::cpu
