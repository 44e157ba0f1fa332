#pragma once

/// The values that follow from an element's column: its number, masks, and shuffled loads.

#include "compiler/codegen/cpu/Memory.h"
#include "dialects/Kernel/Granules.h"

namespace f8c::compiler::cpu {

/// Returns the number of each lane's column, as f32.
mlir::Value columnNumbers(Emitter &emit, const Place &place);

/// Both classes keep a table on the stack, so construct them outside any loop.
class ColumnMask {
public:
  ColumnMask(Emitter &emit, kernel::ColumnMaskOp op);
  mlir::Value at(const Place &place) const;

private:
  Emitter &emit;
  int64_t period;
  /// One period of the mask as f32, and as much of the next ones as a vector can reach.
  mlir::Value table;
};

class ShuffledLoad {
public:
  ShuffledLoad(Emitter &emit, const Memory &memory, kernel::LoadOp op);
  Lanes at(const Place &place) const;

private:
  Emitter &emit;
  const Memory &memory;
  kernel::LoadOp op;
  kernel::Granules granules;
  mlir::Value offsets;
};

} // namespace f8c::compiler::cpu
