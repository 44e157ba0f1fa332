#include "compiler/cpu/RowSum.h"

using namespace mlir;

namespace f8c::cpu {
namespace {

constexpr int64_t period = 64;

} // namespace

RowSum::RowSum(Emitter &emit, int64_t rows)
    : emit(emit), totals(emit.allocate(period * 4)), sums(emit.allocate(rows * 4)) {}

void RowSum::start() const {
  for (int64_t at = 0; at < period; at += emit.lanes)
    emit.store(emit.constant(0, emit.vectorOf(emit.getI32Type())),
               emit.offset(totals, emit.constant(at * 4)), emit.lanes);
}

void RowSum::add(const Lanes &values, const Int &column, int64_t count) const {
  Type f32 = emit.getF32Type();
  Value wide = count == emit.lanes
                   ? values.wide
                   : decode(emit, emit.keep(emit.wrap(values.stored), count, -1), f32).wide;
  Value address = emit.lanes == period ? totals : emit.offset(totals, (column & (period - 1)) * 4);
  emit.store(arith::AddFOp::create(emit, emit.load(address, f32, emit.lanes), wide), address,
             emit.lanes);
}

void RowSum::finish(const Int &row) const {
  Type f32 = emit.getF32Type();
  Value rest = emit.load(totals, f32, emit.lanes);
  for (int64_t at = emit.lanes; at < period; at += emit.lanes)
    rest = arith::AddFOp::create(
        emit, rest, emit.load(emit.offset(totals, emit.constant(at * 4)), f32, emit.lanes));
  rest = emit.floatsOf(round(emit, rest, f32).stored, f32);
  for (int64_t half = emit.lanes / 2; half > 0; half /= 2) {
    Value low = vector::ShuffleOp::create(emit, rest, rest, llvm::to_vector(llvm::seq(half)));
    Value high =
        vector::ShuffleOp::create(emit, rest, rest, llvm::to_vector(llvm::seq(half, 2 * half)));
    rest = arith::AddFOp::create(emit, low, high);
  }
  emit.store(rest, emit.offset(sums, row * 4), 1);
}

Value RowSum::get(const Int &row) const {
  return emit.splat(LLVM::LoadOp::create(emit, emit.getF32Type(), emit.offset(sums, row * 4)));
}

} // namespace f8c::cpu
