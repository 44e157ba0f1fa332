#pragma once

#include "compiler/codegen/cpu/Numerics.h"

namespace f8c::compiler::cpu {

/// Sums the segments of one *block* of columns at a time. A block is aligned, and holds whole
/// vectors and whole segments. The upper half of a segment is added to the lower until one element
/// is left, so the result is the same for every vector width.
class SegmentReducer {
public:
  /// Emits a stack allocation, so construct it outside any loop.
  SegmentReducer(Emitter &emit, int64_t size, int64_t block);

  /// Takes the terms of the vector at `column`.
  void put(const Lanes &terms, const Int &column) const;
  /// Replaces each term of the block by the sum of its segment.
  void finish() const;
  Lanes get(const Int &column) const;

private:
  mlir::Value addressOf(const Int &column) const;

  Emitter &emit;
  int64_t size, block;
  mlir::Value values;
};

} // namespace f8c::compiler::cpu
