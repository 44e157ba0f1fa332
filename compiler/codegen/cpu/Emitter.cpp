#include "compiler/codegen/cpu/Emitter.h"

using namespace mlir;

namespace f8c::compiler::cpu {
namespace {

constexpr unsigned cacheLine = 64;

/// Returns `element`, or a vector of it if `like` is a vector.
Type shapedLike(Value like, Type element) {
  auto vector = dyn_cast<VectorType>(like.getType());
  return vector ? vector.clone(element) : element;
}

unsigned widthOf(Value value) { return getElementTypeOrSelf(value).getIntOrFloatBitWidth(); }

} // namespace

Value Int::resolve(Side side) const {
  return side.value ? side.value : emitter->constant(side.constant, value.getType());
}

template <typename Op, typename... Prefix>
Int Int::apply(Side b, Prefix... prefix) const {
  return {*emitter, Op::create(*emitter, prefix..., value, resolve(b))};
}

Int Int::operator+(Side b) const { return apply<arith::AddIOp>(b); }
Int Int::operator-(Side b) const { return apply<arith::SubIOp>(b); }
Int Int::operator*(Side b) const { return apply<arith::MulIOp>(b); }
Int Int::operator/(Side b) const { return apply<arith::DivSIOp>(b); }
Int Int::operator%(Side b) const { return apply<arith::RemSIOp>(b); }
Int Int::operator&(Side b) const { return apply<arith::AndIOp>(b); }
Int Int::operator|(Side b) const { return apply<arith::OrIOp>(b); }
Int Int::operator<<(Side b) const { return apply<arith::ShLIOp>(b); }
Int Int::operator>>(Side b) const { return apply<arith::ShRUIOp>(b); }
Int Int::min(Side b) const { return apply<arith::MinSIOp>(b); }
Int Int::max(Side b) const { return apply<arith::MaxSIOp>(b); }
Int Int::equals(Side b) const { return apply<arith::CmpIOp>(b, arith::CmpIPredicate::eq); }
Int Int::exceeds(Side b) const { return apply<arith::CmpIOp>(b, arith::CmpIPredicate::sgt); }

Int Int::select(const Int &ifTrue, Side ifFalse) const {
  return {*emitter, arith::SelectOp::create(*emitter, value, ifTrue, ifTrue.resolve(ifFalse))};
}

Int Int::resize(unsigned bits) const {
  Type type = shapedLike(value, emitter->getIntegerType(bits));
  if (bits > widthOf(value))
    return {*emitter, arith::ExtUIOp::create(*emitter, type, value)};
  return {*emitter, arith::TruncIOp::create(*emitter, type, value)};
}

Int Emitter::constant(int64_t value, Type type) {
  type = type ? type : getI64Type();
  Type element = getElementTypeOrSelf(type);
  TypedAttr attribute =
      getIntegerAttr(element, APInt(64, value).trunc(element.getIntOrFloatBitWidth()));
  if (auto vector = dyn_cast<VectorType>(type))
    attribute = DenseElementsAttr::get(vector, attribute);
  return wrap(arith::ConstantOp::create(*this, attribute));
}

Value Emitter::constantF32(float value) {
  return arith::ConstantOp::create(*this, getF32FloatAttr(value));
}

Value Emitter::splat(Value scalar) {
  return vector::BroadcastOp::create(*this, vectorOf(scalar.getType()), scalar);
}

Int Emitter::keep(const Int &vector, int64_t count, int64_t mask) {
  SmallVector<APInt> masks(lanes, APInt::getZero(widthOf(vector)));
  std::fill_n(masks.begin(), count, APInt(64, mask).trunc(widthOf(vector)));
  return vector &
         wrap(arith::ConstantOp::create(
             *this, DenseElementsAttr::get(cast<VectorType>(Value(vector).getType()), masks)));
}

Int Emitter::bitsOf(Value floats) {
  return wrap(
      arith::BitcastOp::create(*this, shapedLike(floats, getIntegerType(widthOf(floats))), floats));
}

Value Emitter::floatsOf(Value bits, Type element) {
  return arith::BitcastOp::create(*this, shapedLike(bits, element), bits);
}

Value Emitter::allocate(int64_t bytes) {
  return LLVM::AllocaOp::create(*this, pointerType(), getI8Type(), constant(bytes), cacheLine);
}

Value Emitter::offset(Value pointer, const Int &bytes) {
  return LLVM::GEPOp::create(*this, pointerType(), getI8Type(), pointer, ValueRange{bytes});
}

Int Emitter::addressOf(Value pointer) {
  return wrap(LLVM::PtrToIntOp::create(*this, getI64Type(), pointer));
}

Value Emitter::load(Value pointer, Type element, int64_t count) {
  auto type = VectorType::get(count, element);
  Value part = LLVM::LoadOp::create(*this, type, pointer, /*alignment=*/1);
  if (count == lanes)
    return part;
  SmallVector<int64_t> mask;
  for (int64_t lane = 0; lane < lanes; ++lane)
    mask.push_back(std::min(lane, count));
  return vector::ShuffleOp::create(*this, part, arith::ConstantOp::create(*this, getZeroAttr(type)),
                                   mask);
}

void Emitter::store(Value vector, Value pointer, int64_t count) {
  if (count != cast<VectorType>(vector.getType()).getNumElements())
    vector = vector::ShuffleOp::create(*this, vector, vector, llvm::to_vector(llvm::seq(count)));
  LLVM::StoreOp::create(*this, vector, pointer, /*alignment=*/1);
}

void Emitter::stream(Value vector, Value pointer) {
  const unsigned bytes = lanes * widthOf(vector) / 8;
  LLVM::StoreOp::create(*this, vector, pointer, std::min(bytes, cacheLine), /*isVolatile=*/false,
                        /*isNonTemporal=*/true);
}

void Emitter::loop(const Int &begin, const Int &end, int64_t step, function_ref<void(Int)> body) {
  auto op = scf::ForOp::create(*this, begin, end, constant(step));
  const InsertionGuard guard(*this);
  setInsertionPointToStart(op.getBody());
  body(wrap(op.getInductionVar()));
}

void Emitter::when(Value condition, Body ifTrue, Body ifFalse) {
  auto op = scf::IfOp::create(*this, condition, /*withElseRegion=*/static_cast<bool>(ifFalse));
  const InsertionGuard guard(*this);
  setInsertionPointToStart(op.thenBlock());
  ifTrue();
  if (!ifFalse)
    return;
  setInsertionPointToStart(op.elseBlock());
  ifFalse();
}

} // namespace f8c::compiler::cpu
