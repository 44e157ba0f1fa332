#include "compiler/codegen/cpu/BlockCaster.h"

#include "lib/numerics/ScaleLayout.h"

using namespace mlir;

namespace f8c::compiler::cpu {
namespace {

int64_t bytesOf(Type type) { return type.getIntOrFloatBitWidth() / 8; }

} // namespace

// The pitch is an odd number of cache lines, which spreads a column over all cache sets.
BlockCaster::BlockCaster(Emitter &emit, const Memory &memory, kernel::BlockCastOp op, int64_t strip)
    : emit(emit), memory(memory), op(op), type(op.getValue().getType()), blockRows(op.blockRows()),
      blockColumns(op.blockColumns()), heldRows(std::max<int64_t>(blockRows, 1)),
      pitch((strip * bytesOf(type)) | 64), held(emit.allocate(heldRows * pitch)),
      ofColumns(emit, type, strip + blockColumns),
      ofBlocks(emit, type, blockColumns > 1 ? strip / blockColumns : 1),
      scales(emit.allocate(strip * 4)), inverses(emit.allocate(strip * 4)) {}

Value BlockCaster::heldAt(const Place &place) const {
  return emit.offset(held, (place.rowInTile & (heldRows - 1)) * pitch +
                               place.columnInTile * bytesOf(type));
}

Int BlockCaster::countBlocks(const Int &width) const {
  return blockColumns == 0 ? emit.constant(1) : (width + (blockColumns - 1)) / blockColumns;
}

void BlockCaster::put(const Lanes &values, const Place &place) const {
  emit.store(values.stored, heldAt(place), emit.lanes);
  if (blockRows > 1)
    ofColumns.raise(place.columnInTile, values, place.count);
  else if (blockColumns > 1)
    ofColumns.set(place.columnInTile, values, place.count);
}

void BlockCaster::findScales(const Place &first, const Int &width, Value rowAmax) const {
  Type f32 = emit.getF32Type();
  auto keep = [&](const Int &block, Value amaxes) {
    Value found = computeScale(emit, op, amaxes);
    for (const auto &[values, to] :
         {std::pair{found, scales}, {invertScale(emit, op, found), inverses}})
      LLVM::StoreOp::create(
          emit, isa<VectorType>(values.getType()) ? round(emit, values, f32).stored : values,
          emit.offset(to, block * 4), /*alignment=*/1);
  };
  const Int zero = emit.constant(0);
  if (rowAmax)
    return keep(zero, vector::ExtractOp::create(emit, rowAmax, 0));
  if (Value given = op.getColumnAmaxes())
    return memory.acrossRow(first, width, [&](const Place &place) {
      keep(place.columnInTile, memory.loadFirstRow(op, given, place).wide);
    });

  if (blockColumns > 1) {
    // A short last block would otherwise include stale maxima from the previous, wider strip.
    if (blockRows == 1 && memory.columns % blockColumns != 0)
      ofColumns.clear((width + (emit.lanes - 1)) & -emit.lanes, blockColumns);
    emit.loop(zero, countBlocks(width), 1, [&](const Int &block) {
      ofBlocks.setToLargest(block, ofColumns, block * blockColumns, blockColumns);
    });
  }
  emit.loop(zero, countBlocks(width), emit.lanes, [&](const Int &block) {
    keep(block, (blockColumns > 1 ? ofBlocks : ofColumns).get(block).wide);
  });
}

void BlockCaster::storeScales(const Place &first, const Int &width) const {
  for (Operation *user : op.getScale().getUsers()) {
    auto store = cast<kernel::StoreScalesOp>(user);
    assert(!store.getTransposed() && !store.getTiled() && "the CPU's GEMM takes plain grids");
    const auto [offset, all] = kernel::windowOf(store);
    const Int zero = emit.constant(0), column = first.column + offset;
    const Int down = blockRows == 0 ? zero : first.row / blockRows;
    const ScaleLayout layout = {.rows = blockRows, .depth = blockColumns};
    const Int at =
        blockColumns == 0 ? down : down * layout.stridesFor(0, all).row + column / blockColumns;
    auto copy = [&] {
      memory.whenOn(store.getRef(), [&] {
        LLVM::MemcpyOp::create(emit, emit.offset(memory.baseOf(store.getRef()), at * 4),
                               store.getInverse() ? inverses : scales, countBlocks(width) * 4,
                               /*isVolatile=*/false);
      });
    };
    // When a block spans a whole row or column, only the first tile on it stores the scale.
    if (blockRows == 0 || blockColumns == 0)
      emit.when((blockRows == 0 ? first.row : column).equals(0), copy);
    else
      copy();
  }
}

Value BlockCaster::scalesAt(const Int &column) const {
  Type f32 = emit.getF32Type();
  const Int block = blockColumns == 0 ? emit.constant(0) : column / blockColumns;
  Value address = emit.offset(scales, block * 4);
  if (blockColumns == 0 || blockColumns >= emit.lanes)
    return emit.splat(LLVM::LoadOp::create(emit, f32, address));
  Value few =
      LLVM::LoadOp::create(emit, VectorType::get(emit.lanes / blockColumns, emit.getI32Type()),
                           address, /*alignment=*/1);
  const auto mask =
      llvm::map_to_vector(llvm::seq(emit.lanes), [&](int64_t lane) { return lane / blockColumns; });
  return decode(emit, emit.wrap(vector::ShuffleOp::create(emit, few, few, mask)), f32).wide;
}

void BlockCaster::castRow(const Place &first, const Int &width, Store store) const {
  auto result = cast<FloatType>(op.getResult().getType());
  const bool isShort = type.isBF16() && (op.getPowerOfTwo() || op.getMx());
  memory.acrossRow(first, width, [&](const Place &place) {
    Value stored = emit.load(heldAt(place), emit.getIntegerType(bytesOf(type) * 8), emit.lanes);
    const Int bytes = (isShort ? castShortToFloat8 : castToFloat8)(
        emit, decode(emit, emit.wrap(stored), type).wide, scalesAt(place.columnInTile), result);
    for (Operation *user : op.getResult().getUsers())
      store(cast<kernel::StoreOp>(user), decode(emit, bytes, result), place);
  });
}

void BlockCaster::finishRow(const Place &first, const Int &width, const Int &height, Value rowAmax,
                            Store store) const {
  auto prepare = [&] {
    findScales(first, width, rowAmax);
    storeScales(first, width);
  };
  auto flush = [&] {
    if (blockRows == 0)
      emit.when(first.rowInTile.equals(0), prepare);
    else
      prepare();
    emit.loop(first.rowInTile & -heldRows, first.rowInTile + 1, 1, [&](const Int &row) {
      castRow({first.row - first.rowInTile + row, first.column, row, first.columnInTile, 1}, width,
              store);
    });
    if (blockRows > 1)
      ofColumns.clear();
  };
  const Int done = first.rowInTile + 1;
  Int isOn = emit.constant(0, emit.getI1Type());
  for (Operation *user : op->getUsers())
    isOn = isOn | memory.isOn(user->getOperand(1));
  emit.when(isOn & ((done & (heldRows - 1)).equals(0) | done.equals(height)), flush);
}

} // namespace f8c::compiler::cpu
