#include "compiler/codegen/cpu/Entry.h"

using namespace mlir;

namespace f8c::compiler::cpu {

namespace {

func::FuncOp addFunction(Emitter &emit, ModuleOp into, StringRef name, size_t integers) {
  emit.setInsertionPointToEnd(into.getBody());
  SmallVector<Type> types(1 + integers, emit.getI64Type());
  types.front() = emit.pointerType();
  auto function = func::FuncOp::create(emit, name, emit.getFunctionType(types, {}));
  emit.setInsertionPointToStart(function.addEntryBlock());
  return function;
}

/// Emits the entry point of a kernel with groups. The workers share out the slots of tiles that
/// lib/numerics/GroupLayout.h describes.
class GroupLoop {
public:
  GroupLoop(Emitter &emit, ModuleOp into, kernel::FuncOp kernel, Tile tile)
      : emit(emit), kernel(kernel), given(createFunction(emit, into, kernel)->getArguments()),
        count(kernel.getGroupsAttr().getInt()), tileRows(kernel.takesAllRows() ? 0 : tile.rows),
        strips(llvm::divideCeilSigned(kernel.getColumnsAttr().getInt(), tile.columns)),
        rows(emit.wrap(given[1])),
        arguments(emit.allocate(int64_t{8} * kernel.getBody()->getNumArguments())) {}

  void emitCalls(func::FuncOp callee) {
    const Int worker = emit.wrap(given[3]), workers = emit.wrap(given[4]);
    const Int groups = emit.constant(kernel.getRagged() ? count + 1 : count);
    const Int all = firstTileOf(groups, rows);
    const Int begin = all * worker / workers, end = all * (worker + 1) / workers;
    emit.loop(emit.constant(0), groups, 1, [&](const Int &index) {
      const Int first = startOf(index);
      const auto divisor = static_cast<int64_t>(kernel.getRowDivisor());
      const Int height = (startOf(index + 1) - first + (divisor - 1)) / divisor;
      const Int bands = tileRows == 0 ? emit.constant(1) : (height + (tileRows - 1)) / tileRows;
      const Int tiles = bands.max(1) * strips, before = firstTileOf(index, first);
      const Int from = (begin - before).max(0), to = (end - before).min(tiles);
      emit.when(to.exceeds(from), [&] {
        emit.when(moveRefs(index, first), [&] {
          emit.loop(from, to, 1, [&](const Int &tile) {
            func::CallOp::create(emit, callee, {arguments, height, given[2], tile, tiles, first});
          });
        });
      });
    });
    func::ReturnOp::create(emit);
  }

private:
  Int firstTileOf(const Int &index, const Int &first) const {
    return (tileRows == 0 ? index : first / tileRows + index) * strips;
  }

  /// Returns the first row of a group, or all the rows for the one after the last.
  Int startOf(const Int &index) const {
    Value ends = kernel::endsOf(kernel);
    if (!ends)
      return rows / count * index;
    Value table = LLVM::LoadOp::create(emit, emit.pointerType(),
                                       slotOf(emit, given[0], kernel::positionOf(ends)));
    Value address = emit.offset(table, (index - 1).max(0).min(count - 1) * 4);
    const Int stored = emit.wrap(LLVM::LoadOp::create(emit, emit.getI32Type(), address)).resize(64);
    return index.equals(0).select(index, index.exceeds(count).select(rows, stored));
  }

  /// Fills in `arguments` for one group. Returns whether any write is on.
  Int moveRefs(const Int &index, const Int &first) {
    const Int isPastEnds = index.equals(count);
    Int anyWrite = emit.constant(0);
    for (BlockArgument argument : kernel.getBody()->getArguments()) {
      const unsigned position = argument.getArgNumber();
      Int value = emit.wrap(
          LLVM::LoadOp::create(emit, emit.getI64Type(), slotOf(emit, given[0], position)));
      if (isa<kernel::RefType>(argument.getType())) {
        const auto [granule, granuleBytes, groupBytes] = kernel::stridesOf(argument);
        Int moved = value + first / granule * granuleBytes + index * groupBytes;
        if (groupBytes != 0)
          moved = isPastEnds.select(kernel::isReadOnly(argument) ? value : emit.constant(0), moved);
        value = value.equals(0).select(value, moved);
        anyWrite = kernel::isReadOnly(argument) ? anyWrite : anyWrite | value;
      }
      LLVM::StoreOp::create(emit, value, slotOf(emit, arguments, position));
    }
    return anyWrite.exceeds(0);
  }

  Emitter &emit;
  kernel::FuncOp kernel;
  const Block::BlockArgListType given;
  const int64_t count, tileRows, strips;
  const Int rows;
  const Value arguments;
};

} // namespace

Block *createFunction(Emitter &emit, ModuleOp into, Operation *symbol) {
  return &addFunction(emit, into, symbolOf(symbol), 4).front();
}

Block *createGroupFunction(Emitter &emit, ModuleOp into, kernel::FuncOp kernel, Tile tile) {
  func::FuncOp callee = addFunction(emit, into, "group_" + symbolOf(kernel), 5);
  // Its stack allocations must not be repeated in the caller's loop.
  callee.setNoInline(true);
  GroupLoop(emit, into, kernel, tile).emitCalls(callee);
  emit.setInsertionPointToStart(&callee.front());
  return &callee.front();
}

Value slotOf(Emitter &emit, Value arguments, int64_t position) {
  return emit.offset(arguments, emit.constant(position * 8));
}

void lowerBundle(kernel::BundleOp bundle, const SymbolTable &kernels, ModuleOp into) {
  Emitter emit(bundle.getLoc(), 1);
  const Block::BlockArgListType given = createFunction(emit, into, bundle)->getArguments();
  SmallVector<kernel::BundleOp::Part, 1> parts = bundle.resolve(kernels);
  int64_t rowsSlot = 0;
  for (const kernel::BundleOp::Part &part : parts)
    rowsSlot += std::ssize(part.positions);
  for (kernel::BundleOp::Part &part : parts) {
    Value rows = LLVM::LoadOp::create(emit, emit.getI64Type(), slotOf(emit, given[0], rowsSlot++));
    Value refs = emit.allocate(std::ssize(part.positions) * 8);
    const unsigned writes = part.kernel.countWrites();
    Int anyWrite = emit.constant(0);
    for (const auto [own, position] : llvm::enumerate(part.positions)) {
      Value ref = LLVM::LoadOp::create(emit, emit.pointerType(), slotOf(emit, given[0], position));
      LLVM::StoreOp::create(emit, ref, slotOf(emit, refs, static_cast<int64_t>(own)));
      if (own < writes)
        anyWrite = anyWrite | emit.addressOf(ref);
    }
    emit.when(anyWrite.exceeds(0), [&] {
      func::CallOp::create(emit, symbolOf(part.kernel), TypeRange(),
                           {refs, rows, given[2], given[3], given[4]});
    });
  }
  func::ReturnOp::create(emit);
}

} // namespace f8c::compiler::cpu
