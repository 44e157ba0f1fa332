#include "compiler/codegen/cpu/Columns.h"

using namespace mlir;

namespace f8c::compiler::cpu {
namespace {

/// Emits a constant vector of i32, whose element i is `element(i)`.
Value constantVector(Emitter &emit, int64_t size, function_ref<int64_t(int64_t)> element) {
  const auto values = llvm::map_to_vector(
      llvm::seq(size), [&](int64_t i) { return static_cast<int32_t>(element(i)); });
  return arith::ConstantOp::create(emit, emit.getI32VectorAttr(values));
}

Value allocateTable(Emitter &emit, int64_t size, function_ref<int64_t(int64_t)> element) {
  Value table = emit.allocate(size * 4);
  emit.store(constantVector(emit, size, element), table, size);
  return table;
}

} // namespace

Value columnNumbers(Emitter &emit, const Place &place) {
  Type f32 = emit.getF32Type();
  Value lanes =
      constantVector(emit, emit.lanes, [](int64_t i) { return bitsOf(static_cast<float>(i)); });
  Value first = emit.splat(arith::SIToFPOp::create(emit, f32, place.column));
  return arith::AddFOp::create(emit, decode(emit, emit.wrap(lanes), f32).wide, first);
}

ColumnMask::ColumnMask(Emitter &emit, kernel::ColumnMaskOp op)
    : emit(emit), period(std::ssize(op.getPattern())),
      table(allocateTable(emit, period + emit.lanes, [&](int64_t i) {
        return op.getPattern()[i % period] ? bitsOf(1.0F) : 0;
      })) {}

Value ColumnMask::at(const Place &place) const {
  // If every vector starts a period, the mask is a constant.
  Value address = emit.lanes % period == 0 ? table : emit.offset(table, place.column % period * 4);
  const Int stored = emit.wrap(emit.load(address, emit.getI32Type(), emit.lanes));
  return emit.bitsOf(decode(emit, stored, emit.getF32Type()).wide).exceeds(0);
}

ShuffledLoad::ShuffledLoad(Emitter &emit, const Memory &memory, kernel::LoadOp op)
    : emit(emit), memory(memory), op(op), granules(op, emit.lanes),
      offsets(allocateTable(emit, std::ssize(granules.offsets),
                            [&](int64_t i) { return granules.offsets[i]; })) {}

Lanes ShuffledLoad::at(const Place &place) const {
  const Type element = kernel::LoadOp(op).getType();
  const Type bits = emit.getIntegerType(element.getIntOrFloatBitWidth());
  const int64_t size = granules.size(), count = std::ssize(granules.offsets);
  Value all = emit.constant(0, emit.vectorOf(bits));
  for (int64_t first = 0; first < place.count; first += size) {
    const Int granule = (place.column + first) / size;
    Value entry = emit.offset(offsets, granule % count * 4);
    const Int column = emit.wrap(LLVM::LoadOp::create(emit, emit.getI32Type(), entry)).resize(64) +
                       granule / count * granules.stride;
    auto picks = llvm::to_vector(llvm::seq(emit.lanes));
    for (const auto [lane, within] : llvm::enumerate(granules.pattern))
      picks[first + lane] = emit.lanes + within;
    Value loaded = emit.load(memory.addressFor(op, place.row, column), bits, granules.span);
    all = vector::ShuffleOp::create(emit, all, loaded, picks);
  }
  return decode(emit, emit.wrap(all), element);
}

} // namespace f8c::compiler::cpu
