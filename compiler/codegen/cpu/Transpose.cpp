#include "compiler/codegen/cpu/Transpose.h"

using namespace mlir;

namespace f8c::compiler::cpu {
namespace {

/// x86 interleaves bytes within each 16-byte part of a register. So squares of this side are cheap
/// to transpose, one in each part.
constexpr int64_t side = 16;

Value interleave(Emitter &emit, Value a, Value b, int64_t half) {
  SmallVector<int64_t> mask;
  for (int64_t part = 0; part < emit.lanes; part += side)
    for (int64_t i = 0; i < side / 2; ++i) {
      const int64_t lane = part + (half * side / 2) + i;
      mask.append({lane, emit.lanes + lane});
    }
  return vector::ShuffleOp::create(emit, a, b, mask);
}

} // namespace

// The pitch is an odd number of cache lines, which spreads a column over all cache sets.
Transposer::Transposer(Emitter &emit, Tile tile)
    : emit(emit), tile(tile), pitch((llvm::divideCeilSigned(tile.columns, 64) | 1) * 64),
      collected(emit.allocate(tile.rows * pitch)), transposed(emit.allocate(side * tile.rows)) {}

void Transposer::put(Value bytes, const Int &row, const Int &column) const {
  emit.store(bytes, emit.offset(collected, row * pitch + column), emit.lanes);
}

/// Transposes `emit.lanes` rows of 16 columns into the buffer `transposed`.
void Transposer::transposeBlock(const Int &row, const Int &column) const {
  Value corner = emit.offset(collected, row * pitch + column);
  auto piece = VectorType::get(side, emit.getI8Type());
  std::array<Value, side> rows;
  for (int64_t i = 0; i < side; ++i) {
    rows[i] = emit.constant(0, emit.vectorOf(emit.getI8Type()));
    for (int64_t part = 0; part < emit.lanes; part += side) {
      Value bytes =
          LLVM::LoadOp::create(emit, piece, emit.offset(corner, emit.constant((part + i) * pitch)));
      rows[i] = vector::InsertStridedSliceOp::create(emit, bytes, rows[i], {part}, {1});
    }
  }
  // Each perfect shuffle rotates the bits of (row, column) by one; four of them swap the two.
  for (int round = 0; round < 4; ++round) {
    const std::array<Value, side> before = rows;
    for (int64_t i = 0; i < side; ++i)
      rows[i] = interleave(emit, before[i / 2], before[(i + side) / 2], i % 2);
  }
  for (int64_t i = 0; i < side; ++i)
    emit.store(rows[i], emit.offset(transposed, row + (i * tile.rows)), emit.lanes);
}

void Transposer::flush(Value corner, const Int &stride, const Int &height, const Int &width,
                       Value streams) const {
  const Int zero = emit.constant(0);
  auto copyOut = [&](const Int &column, function_ref<void(Value from, Value to)> copy) {
    emit.loop(zero, (width - column).min(side), 1, [&](const Int &i) {
      Value from = emit.offset(transposed, i * tile.rows);
      copy(from, emit.offset(corner, (column + i) * stride));
    });
  };
  auto copyWhole = [&](const Int &column, bool isStreamed) {
    copyOut(column, [&](Value from, Value to) {
      for (int64_t at = 0; at < tile.rows; at += emit.lanes) {
        const Int offset = emit.constant(at);
        Value bytes = emit.load(emit.offset(from, offset), emit.getI8Type(), emit.lanes);
        if (isStreamed)
          emit.stream(bytes, emit.offset(to, offset));
        else
          emit.store(bytes, emit.offset(to, offset), emit.lanes);
      }
    });
  };
  auto copyShort = [&](Value from, Value to) {
    LLVM::MemcpyOp::create(emit, to, from, height, /*isVolatile=*/false);
  };

  emit.loop(zero, width, side, [&](const Int &column) {
    emit.loop(zero, height, emit.lanes, [&](const Int &row) { transposeBlock(row, column); });
    emit.when(
        height.equals(tile.rows),
        [&] {
          emit.when(streams, [&] { copyWhole(column, true); }, [&] { copyWhole(column, false); });
        },
        [&] { copyOut(column, copyShort); });
  });
}

} // namespace f8c::compiler::cpu
