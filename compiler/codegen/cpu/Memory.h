#pragma once

#include "compiler/codegen/cpu/Numerics.h"

namespace f8c::compiler::cpu {

/// One vector's place: in the matrix, in its tile, and how many of its lanes hold elements.
struct Place {
  Int row, column, rowInTile, columnInTile;
  int64_t count;
};

/// A kernel's accesses to its matrices, a vector at a time.
class Memory {
public:
  /// `arguments` has the kernel's refs and sizes. The others are its launch's.
  Memory(Emitter &emit, const mlir::IRMapping &arguments, int64_t columns, Int rows, Int accumulate)
      : columns(columns), emit(emit), arguments(arguments), rows(rows), accumulate(accumulate) {}

  /// Calls `body` for each vector of `width` columns, from `first` on.
  void acrossRow(const Place &first, const Int &width, llvm::function_ref<void(Place)> body) const;

  mlir::Value baseOf(mlir::Value ref) const { return arguments.lookup(ref); }
  /// The base of a ref after its shift.
  mlir::Value shifted(const kernel::Shift &shift) const;
  /// False if the launch has switched off the writes to `ref`.
  Int isOn(mlir::Value ref) const;
  void whenOn(mlir::Value ref, Emitter::Body body) const;
  /// Whether a store bypasses the caches. Ask first outside any loop.
  mlir::Value streams(kernel::StoreOp store);
  bool mayHaveStreamed() const { return !streamed.empty(); }

  Lanes load(kernel::LoadOp load, const Place &place) const;
  /// Asks for what `load` will take from this place or, if `isLater`, from a row further down.
  void prefetch(kernel::LoadOp load, const Place &place, bool isLater) const;
  /// From a vector with a value for each column of the window of `op`.
  Lanes loadFirstRow(mlir::Operation *op, mlir::Value ref, const Place &place) const;
  Lanes fold(kernel::ReduceRepeatsOp fold, const Place &place, mlir::Value scratch) const;
  /// For a store or a column sum.
  void store(mlir::Operation *op, Lanes lanes, const Place &place, bool isGradient) const;
  /// Raises one f32 of `ref` to the magnitude with those bits, whatever other workers do.
  void raise(mlir::Value ref, const Int &index, const Int &bits) const;

  const int64_t columns;

private:
  Int rowFor(kernel::LoadOp load, const Place &place) const;
  mlir::Value addressOf(mlir::Operation *op, mlir::Value ref, const Int &row,
                        const Int &column) const;
  Lanes loadAt(mlir::Value address, mlir::Value ref, int64_t count) const;

  Emitter &emit;
  const mlir::IRMapping &arguments;
  Int rows, accumulate;
  llvm::DenseMap<mlir::Operation *, mlir::Value> streamed;
};

} // namespace f8c::compiler::cpu
