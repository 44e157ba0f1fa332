#include "compiler/codegen/cpu/SegmentReducer.h"

using namespace mlir;

namespace f8c::compiler::cpu {

SegmentReducer::SegmentReducer(Emitter &emit, int64_t size, int64_t block)
    : emit(emit), size(size), block(block), values(emit.allocate(block * 4)) {}

Value SegmentReducer::addressOf(const Int &column) const {
  return block == emit.lanes ? values : emit.offset(values, (column & (block - 1)) * 4);
}

void SegmentReducer::put(const Lanes &terms, const Int &column) const {
  emit.store(terms.stored, addressOf(column), emit.lanes);
}

void SegmentReducer::finish() const {
  const int64_t step = std::max(size, emit.lanes);
  for (int64_t first = 0; first < block; first += step) {
    SmallVector<Value> addresses, vectors;
    for (int64_t at = first; at < first + step; at += emit.lanes) {
      addresses.push_back(addressOf(emit.constant(at)));
      vectors.push_back(emit.load(addresses.back(), emit.getF32Type(), emit.lanes));
    }
    for (size_t half = vectors.size() / 2; half > 0; half /= 2)
      for (size_t i = 0; i < half; ++i)
        vectors[i] = arith::AddFOp::create(emit, vectors[i], vectors[i + half]);

    // Additions commute, so every lane of a segment ends with the same bits.
    Value sums = vectors.front();
    for (int64_t half = std::min(size, emit.lanes) / 2; half > 0; half /= 2) {
      const auto others =
          llvm::map_to_vector(llvm::seq(emit.lanes), [&](int64_t lane) { return lane ^ half; });
      sums = arith::AddFOp::create(emit, sums, vector::ShuffleOp::create(emit, sums, sums, others));
    }
    for (Value address : addresses)
      emit.store(sums, address, emit.lanes);
  }
}

Lanes SegmentReducer::get(const Int &column) const {
  return decode(emit, emit.wrap(emit.load(addressOf(column), emit.getI32Type(), emit.lanes)),
                emit.getF32Type());
}

} // namespace f8c::compiler::cpu
