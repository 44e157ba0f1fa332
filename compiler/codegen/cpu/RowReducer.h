#pragma once

#include "compiler/codegen/cpu/Numerics.h"

namespace f8c::compiler::cpu {

/// Reduces the rows of a tile, one at a time, and keeps their totals. Columns that are
/// equal modulo 64 are added in order, and those 64 totals pairwise. So the result is the same for
/// every vector width.
class RowReducer {
public:
  /// Emits stack allocations, so construct it outside any loop.
  RowReducer(Emitter &emit, int64_t rows, kernel::RowReduceOp op);

  void start() const;
  /// Adds the first `count` lanes of the vector at `column`.
  void add(const Lanes &values, const Int &column, int64_t count) const;
  void finish(const Int &row) const;
  /// Returns the total of a finished row, in every lane.
  mlir::Value get(const Int &row) const;

private:
  mlir::Value combine(mlir::Value a, mlir::Value b) const;

  Emitter &emit;
  bool isAmax, isMax;
  /// The bits of the f32 that changes no total.
  int64_t identity;
  mlir::Value totals, sums;
};

} // namespace f8c::compiler::cpu
