#include "compiler/codegen/cpu/Maxima.h"

using namespace mlir;

namespace f8c::compiler::cpu {

Maxima::Maxima(Emitter &emit, Type type, int64_t size)
    : emit(emit), type(type), stored(emit.getIntegerType(type.getIntOrFloatBitWidth())),
      bytes(llvm::divideCeilSigned(size, emit.lanes) * emit.lanes * stored.getWidth() / 8),
      memory(emit.allocate(bytes)) {
  clear();
}

Value Maxima::addressOf(const Int &at) const {
  return emit.offset(memory, at * (stored.getWidth() / 8));
}

Int Maxima::magnitudesOf(const Lanes &values, int64_t count) const {
  return emit.keep(emit.wrap(values.stored), count, llvm::maxIntN(stored.getWidth()));
}

Int Maxima::reduce(const Int &at, int64_t count) const {
  Value values =
      LLVM::LoadOp::create(emit, VectorType::get(count, stored), addressOf(at), /*alignment=*/1);
  return emit.wrap(vector::ReductionOp::create(emit, vector::CombiningKind::MAXSI, values));
}

void Maxima::clear() const { clear(emit.constant(0), bytes * 8 / stored.getWidth()); }

void Maxima::clear(const Int &at, int64_t count) const {
  // A vector store, unlike a memset, lets a short array stay in registers.
  if (count <= emit.lanes)
    return emit.store(emit.constant(0, emit.vectorOf(stored)), addressOf(at), count);
  LLVM::MemsetOp::create(emit, addressOf(at), emit.constant(0, emit.getI8Type()),
                         emit.constant(count * stored.getWidth() / 8), /*isVolatile=*/false);
}

void Maxima::raise(const Int &at, const Lanes &values, int64_t count) const {
  emit.store(magnitudesOf(values, count).max(emit.wrap(get(at).stored)), addressOf(at), emit.lanes);
}

void Maxima::set(const Int &at, const Lanes &values, int64_t count) const {
  emit.store(magnitudesOf(values, count), addressOf(at), emit.lanes);
}

void Maxima::setToLargest(const Int &at, const Maxima &other, const Int &first,
                          int64_t count) const {
  LLVM::StoreOp::create(emit, other.reduce(first, count), addressOf(at));
}

Int Maxima::largest(const Int &at, int64_t count) const {
  const Int bits = reduce(at, count);
  if (type.isF16())
    return emit.bitsOf(arith::ExtFOp::create(emit, emit.getF32Type(), emit.floatsOf(bits, type)));
  return type.isF32() ? bits : bits.resize(32) << 16;
}

Lanes Maxima::get(const Int &at) const {
  return decode(emit, emit.wrap(emit.load(addressOf(at), stored, emit.lanes)), type);
}

} // namespace f8c::compiler::cpu
