#include "compiler/codegen/cpu/RowReducer.h"

#include <cmath>

using namespace mlir;

namespace f8c::compiler::cpu {
namespace {

constexpr int64_t period = 64;

} // namespace

RowReducer::RowReducer(Emitter &emit, int64_t rows, kernel::RowReduceOp op)
    : emit(emit), isAmax(op.getAmax()), isMax(op.getMax()), identity(isMax ? bitsOf(-INFINITY) : 0),
      totals(emit.allocate(period * 4)), sums(emit.allocate(rows * 4)) {}

Value RowReducer::combine(Value a, Value b) const {
  if (isMax)
    return arith::SelectOp::create(
        emit, arith::CmpFOp::create(emit, arith::CmpFPredicate::OGT, b, a), b, a);
  if (!isAmax)
    return arith::AddFOp::create(emit, a, b);
  return emit.floatsOf(emit.bitsOf(a).max(emit.bitsOf(b) & INT32_MAX), emit.getF32Type());
}

void RowReducer::start() const {
  for (int64_t at = 0; at < period; at += emit.lanes)
    emit.store(emit.constant(identity, emit.vectorOf(emit.getI32Type())),
               emit.offset(totals, emit.constant(at * 4)), emit.lanes);
}

void RowReducer::add(const Lanes &values, const Int &column, int64_t count) const {
  Type f32 = emit.getF32Type();
  Value wide = values.wide;
  if (count < emit.lanes) {
    const Int all = emit.constant(identity, Value(values.stored).getType());
    // Only the lanes past `count` keep the identity's bits.
    const Int rest = all - emit.keep(all, count, -1);
    wide = decode(emit, emit.keep(emit.wrap(values.stored), count, -1) | rest, f32).wide;
  }
  Value address = emit.lanes == period ? totals : emit.offset(totals, (column & (period - 1)) * 4);
  emit.store(combine(emit.load(address, f32, emit.lanes), wide), address, emit.lanes);
}

void RowReducer::finish(const Int &row) const {
  Type f32 = emit.getF32Type();
  Value rest = emit.load(totals, f32, emit.lanes);
  for (int64_t at = emit.lanes; at < period; at += emit.lanes)
    rest = combine(rest, emit.load(emit.offset(totals, emit.constant(at * 4)), f32, emit.lanes));
  rest = emit.floatsOf(round(emit, rest, f32).stored, f32);
  for (int64_t half = emit.lanes / 2; half > 0; half /= 2) {
    Value low = vector::ShuffleOp::create(emit, rest, rest, llvm::to_vector(llvm::seq(half)));
    Value high =
        vector::ShuffleOp::create(emit, rest, rest, llvm::to_vector(llvm::seq(half, 2 * half)));
    rest = combine(low, high);
  }
  emit.store(rest, emit.offset(sums, row * 4), 1);
}

Value RowReducer::get(const Int &row) const {
  return emit.splat(LLVM::LoadOp::create(emit, emit.getF32Type(), emit.offset(sums, row * 4)));
}

} // namespace f8c::compiler::cpu
