#pragma once

#include "compiler/codegen/cpu/Maxima.h"
#include "compiler/codegen/cpu/Memory.h"

namespace f8c::compiler::cpu {

/// Does one `kernel.block_cast`. It holds the wide values of a strip on the stack until their
/// blocks are whole, which is after each row or after a block's height, and then casts them.
class BlockCaster {
public:
  /// Does one of the cast's stores for one vector.
  using Store = llvm::function_ref<void(kernel::StoreOp, const Lanes &, const Place &)>;

  /// Allocates, so construct it outside any loop.
  BlockCaster(Emitter &emit, const Memory &memory, kernel::BlockCastOp op, int64_t strip);

  void put(const Lanes &values, const Place &place) const;
  /// `first` begins a row of `width` columns that has been put, in a strip of `height` rows.
  /// `rowAmax` is an f32 vector, if the cast is given one.
  void finishRow(const Place &first, const Int &width, const Int &height, mlir::Value rowAmax,
                 Store store) const;

private:
  mlir::Value heldAt(const Place &place) const;
  Int countBlocks(const Int &width) const;
  void findScales(const Place &first, const Int &width, mlir::Value rowAmax) const;
  void storeScales(const Place &first, const Int &width) const;
  /// For the vector at a column of the strip.
  mlir::Value scalesAt(const Int &column) const;
  void castRow(const Place &first, const Int &width, Store store) const;

  Emitter &emit;
  const Memory &memory;
  mutable kernel::BlockCastOp op;
  mlir::Type type;
  /// A block's sizes, with 0 for all; the rows that are held, and the bytes between them.
  int64_t blockRows, blockColumns, heldRows, pitch;
  mlir::Value held;
  /// Of each column of the held rows, and of each block.
  Maxima ofColumns, ofBlocks;
  /// An f32 for each block.
  mlir::Value scales, inverses;
};

} // namespace f8c::compiler::cpu
