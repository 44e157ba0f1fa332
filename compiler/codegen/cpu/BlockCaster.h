#pragma once

#include "compiler/codegen/cpu/Maxima.h"
#include "compiler/codegen/cpu/Memory.h"

namespace f8c::compiler::cpu {

/// Lowers one `kernel.block_cast`. The generated code buffers a strip's input values on the stack
/// until their blocks are complete, which is after each row or after a block's height, and then
/// casts them.
class BlockCaster {
public:
  /// Emits one of the cast's stores, for one vector.
  using Store = llvm::function_ref<void(kernel::StoreOp, const Lanes &, const Place &)>;

  /// Emits stack allocations, so construct it outside any loop.
  BlockCaster(Emitter &emit, const Memory &memory, kernel::BlockCastOp op, int64_t strip);

  void put(const Lanes &values, const Place &place) const;
  /// Ends a row of `width` columns that starts at `first`, and casts any blocks that it completes.
  /// The strip has `height` rows. `rowAmax` is an f32 vector if the op has that operand, and
  /// otherwise null.
  void finishRow(const Place &first, const Int &width, const Int &height, mlir::Value rowAmax,
                 Store store) const;

private:
  mlir::Value heldAt(const Place &place) const;
  Int countBlocks(const Int &width) const;
  void findScales(const Place &first, const Int &width, mlir::Value rowAmax) const;
  void storeScales(const Place &first, const Int &width) const;
  /// Returns the scale of each lane of the vector at a column of the strip.
  mlir::Value scalesAt(const Int &column) const;
  void castRow(const Place &first, const Int &width, Store store) const;

  Emitter &emit;
  const Memory &memory;
  mutable kernel::BlockCastOp op;
  mlir::Type type;
  /// A block's sizes, with 0 for all; then the rows of the buffer `held`, and the bytes between
  /// them.
  int64_t blockRows, blockColumns, heldRows, pitch;
  mlir::Value held;
  /// The amaxes of each column of the buffered rows, and of each block.
  Maxima ofColumns, ofBlocks;
  /// Arrays with an f32 for each block.
  mlir::Value scales, inverses;
};

} // namespace f8c::compiler::cpu
