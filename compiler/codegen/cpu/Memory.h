#pragma once

#include "compiler/codegen/cpu/Numerics.h"

namespace f8c::compiler::cpu {

/// The position of one vector in the matrix and in its tile, and how many of its lanes are valid.
struct Place {
  Int row, column, rowInTile, columnInTile;
  int64_t count;
};

/// Emits a kernel's loads and stores, one vector at a time.
class Memory {
public:
  /// `arguments` maps the kernel's refs and sizes to their lowered values. `rows` and `accumulate`
  /// are the launch's arguments, and `firstRow` is the first row of the group, if there is one.
  Memory(Emitter &emit, const mlir::IRMapping &arguments, int64_t columns, Int rows, Int accumulate,
         std::optional<Int> firstRow)
      : columns(columns), emit(emit), arguments(arguments), rows(rows), accumulate(accumulate),
        firstRow(firstRow) {}

  /// Calls `body` for each vector of `width` columns, from `first` on.
  void acrossRow(const Place &first, const Int &width, llvm::function_ref<void(Place)> body) const;

  mlir::Value baseOf(mlir::Value ref) const { return arguments.lookup(ref); }
  /// Returns the base address of a ref after its shift. A null ref stays null.
  mlir::Value shifted(const kernel::Shift &shift) const;
  /// Returns a condition that is false if the launch has switched off the writes to `ref`.
  Int isOn(mlir::Value ref) const;
  void whenOn(mlir::Value ref, Emitter::Body body) const;
  /// Returns the condition under which a store is non-temporal. The first call emits it, and so
  /// must be outside any loop.
  mlir::Value streams(kernel::StoreOp store);
  bool mayHaveStreamed() const { return !streamed.empty(); }

  /// Returns the address of a column of the row that `load` reads for the kernel's `row`.
  mlir::Value addressFor(kernel::LoadOp load, const Int &row, const Int &column) const;
  /// Emits a load that has no shuffle.
  Lanes load(kernel::LoadOp load, const Place &place) const;
  /// Prefetches what `load` reads at this place or, if `isLater`, some rows further down.
  void prefetch(kernel::LoadOp load, const Place &place, bool isLater) const;
  /// Loads from `ref`, a single row with a value for each column of the window of `op`.
  Lanes loadFirstRow(mlir::Operation *op, mlir::Value ref, const Place &place) const;
  Lanes fold(kernel::ReduceRepeatsOp fold, const Place &place, mlir::Value scratch) const;
  /// Emits the store of a `kernel.store` or a `kernel.column_sum`.
  void store(mlir::Operation *op, Lanes lanes, const Place &place, bool isGradient) const;
  /// Atomically raises one f32 of `ref` to the magnitude with these bits.
  void raise(mlir::Value ref, const Int &index, const Int &bits) const;

  const int64_t columns;

private:
  Int inLaunch(const Int &row) const { return firstRow ? row + *firstRow : row; }
  Int rowFor(kernel::LoadOp load, Int row) const;
  mlir::Value addressOf(mlir::Operation *op, mlir::Value ref, const Int &row,
                        const Int &column) const;
  Lanes loadAt(mlir::Value address, mlir::Value ref, int64_t count) const;

  Emitter &emit;
  const mlir::IRMapping &arguments;
  Int rows, accumulate;
  std::optional<Int> firstRow;
  llvm::DenseMap<mlir::Operation *, mlir::Value> streamed;
};

} // namespace f8c::compiler::cpu
