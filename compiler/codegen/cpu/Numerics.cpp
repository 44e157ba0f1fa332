#include "compiler/codegen/cpu/Numerics.h"

#include "dialects/F8/Recipe.h"

#include <bit>
#include <cmath>

using namespace mlir;

namespace f8c::compiler::cpu {
namespace {

constexpr int64_t magnitudeMask = 0x7fffffff, exponentMask = 0x7f800000, quietBit = 0x00400000;

/// Returns the element that a lane of f32 holds. AVX2 unpacks and packs 16-bit values in one
/// instruction only within each half of a register, which swaps the middle two of every four groups
/// of 4 lanes. AVX-512 converts across a whole register. The permutation is its own inverse.
int64_t elementIn(Emitter &emit, int64_t lane) {
  const int64_t quad = lane / 4 % 4;
  return emit.lanes == 32 && (quad == 1 || quad == 2) ? lane ^ 12 : lane;
}

/// Permutes a vector from memory order to the order of f32 lanes, or back.
Value reorder(Emitter &emit, Value vector) {
  return vector::ShuffleOp::create(
      emit, vector, vector,
      llvm::map_to_vector(llvm::seq(emit.lanes), [&](int64_t i) { return elementIn(emit, i); }));
}

/// Puts 16-bit values in the high halves of f32 lanes, over zeros.
Value unpackHigh(Emitter &emit, Value halves) {
  SmallVector<int64_t> mask;
  for (int64_t lane = 0; lane < emit.lanes; ++lane)
    mask.append({0, emit.lanes + elementIn(emit, lane)});
  Value pairs = vector::ShuffleOp::create(emit, emit.constant(0, halves.getType()), halves, mask);
  return vector::BitCastOp::create(emit, emit.vectorOf(emit.getF32Type()), pairs);
}

/// Takes the low halves of f32 lanes whose high halves are zero.
Int packLow(Emitter &emit, const Int &words) { return emit.wrap(reorder(emit, words.resize(16))); }

Value widenHalf(Emitter &emit, const Int &bits) {
  return arith::ExtFOp::create(emit, emit.vectorOf(emit.getF32Type()),
                               emit.floatsOf(reorder(emit, bits), emit.getF16Type()));
}

/// Widens e4m3 through f16. Shifted into an f16, a code has its value divided by 2^8, subnormals
/// included.
Value widenE4M3(Emitter &emit, const Int &code) {
  const Int magnitude = code & 0x7f;
  const Int half = magnitude.equals(0x7f).select(magnitude | 0xff, magnitude) << 7;
  const Int sign = (code & 0x80) << 8;
  Value scaled = widenHalf(emit, half | sign);
  return arith::MulFOp::create(emit, scaled, emit.splat(emit.constantF32(256)));
}

Value constantLike(Emitter &emit, Value like, float value) {
  return isa<VectorType>(like.getType()) ? emit.splat(emit.constantF32(value))
                                         : emit.constantF32(value);
}

template <typename Op>
Int divideLimit(Emitter &emit, Op op, Value amax) {
  auto constant = [&](float value) { return constantLike(emit, amax, value); };
  Value floored = arith::MaximumFOp::create(emit, amax, constant(kernel::smallestAmax));
  Value quotient = arith::DivFOp::create(emit, constant(op.getLimit().convertToFloat()), floored);
  const Int bits = emit.bitsOf(arith::MulFOp::create(
      emit, quotient, constant(std::ldexp(1.0F, -static_cast<int>(op.getMargin())))));
  return op.getPowerOfTwo() ? bits & exponentMask : bits;
}

/// Returns the scale with these bits, or NaN if `amax` is not finite.
Value unlessNotFinite(Emitter &emit, Value amax, const Int &bits) {
  const Int nan = emit.constant(exponentMask | quietBit, Value(bits).getType());
  return emit.floatsOf(emit.bitsOf(amax).exceeds(exponentMask - 1).select(nan, bits),
                       emit.getF32Type());
}

} // namespace

Lanes decode(Emitter &emit, const Int &stored, Type type) {
  if (type.isF32())
    return {stored, emit.floatsOf(reorder(emit, stored), type)};
  if (type.isBF16())
    return {stored, unpackHigh(emit, stored)};
  if (type.isF16())
    return {stored, widenHalf(emit, stored)};
  if (isa<Float8E5M2Type>(type))
    return {stored, widenHalf(emit, stored.resize(16) << 8)};
  return {stored, widenE4M3(emit, stored.resize(16))};
}

Lanes round(Emitter &emit, Value wide, Type type, bool isExact) {
  if (type.isF32())
    return {reorder(emit, emit.bitsOf(wide)), wide};
  if (type.isF16()) {
    const Int half = emit.wrap(
        reorder(emit, emit.bitsOf(arith::TruncFOp::create(emit, emit.vectorOf(type), wide))));
    return {half, isExact ? wide : widenHalf(emit, half)};
  }
  Int bits = emit.bitsOf(wide);
  if (!isExact) {
    const Int isNan = emit.wrap(arith::CmpFOp::create(emit, arith::CmpFPredicate::UNO, wide, wide));
    const Int rounded = ((bits >> 16) & 1) + 0x7fff + bits;
    bits = isNan.select(bits | quietBit, rounded) & 0xffff0000;
  }
  return {packLow(emit, bits >> 16), emit.floatsOf(bits, emit.getF32Type())};
}

Int unifyNans(Emitter &emit, const Int &stored, Type type) {
  if (f8::isFloat8(type))
    return stored; // A cast makes no other NaN.
  const APInt infinity =
      APFloat::getInf(cast<FloatType>(type).getFloatSemantics()).bitcastToAPInt();
  const Int nan = emit.constant(llvm::maxIntN(infinity.getBitWidth()), Value(stored).getType());
  return (stored & nan).exceeds(infinity.getSExtValue()).select(nan, stored);
}

// Adding a power of two whose last bit is worth one float8 step makes the FPU round to nearest
// even. The sum's low bits then count steps, and its exponent tells the binade:
//
//   code = (binade << mantissaBits) + steps      (subnormals share the lowest binade)
Int castToFloat8(Emitter &emit, Value wide, Value scales, FloatType type) {
  Type f32 = emit.getF32Type();
  const int64_t mantissaBits = type.getFPMantissaWidth() - 1, droppedBits = 23 - mantissaBits;
  const int64_t smallestNormal =
      bitsOf(APFloat::getSmallestNormalized(type.getFloatSemantics()).convertToFloat());

  const Int scaled = emit.bitsOf(arith::MulFOp::create(emit, wide, scales));
  const Int magnitude = (scaled & magnitudeMask).min(bitsOf(f8::largestFinite(type)));
  const Int binade = (magnitude & exponentMask).max(smallestNormal);
  // The low byte cancels the exponent's offset, modulo 256. It is even, so it moves no tie.
  const int64_t offset = -(((smallestNormal >> 23) + droppedBits) << mantissaBits) & 0xff;
  Value addend = emit.floatsOf(binade + ((droppedBits << 23) + offset), f32);
  const Int sum = emit.bitsOf(arith::AddFOp::create(emit, emit.floatsOf(magnitude, f32), addend));
  // One product adds the shifted exponent to the steps, in the top byte.
  const Int code = sum * ((1 << 24) + (1 << (24 - droppedBits)));

  // x * 0 has the sign of x. Its top byte also has the seven bits of a float8 NaN set exactly when
  // x or the scale is not finite.
  Value zero = arith::MulFOp::create(emit, scales, constantLike(emit, scales, 0));
  const Int flags = emit.bitsOf(arith::MulFOp::create(emit, wide, zero));
  const Int bytes = packLow(emit, (code | flags) >> 24).resize(8);
  // GPUs give a NaN no sign.
  return bytes.equals(0xff).select(emit.constant(0x7f, Value(bytes).getType()), bytes);
}

// No value overflows, and a scaled value has only 8 significant bits. So it is converted to an f16
// whose exponent field is that of the float8, and is rounded there, on twice as many lanes. The f16
// is exact, except just above half of e4m3's smallest step. A relative nudge of 2^-14 keeps such a
// value from falling onto that tie.
Int castShortToFloat8(Emitter &emit, Value wide, Value scales, FloatType type) {
  const bool isE4M3 = isa<Float8E4M3FNType>(type);
  const int64_t droppedBits = isE4M3 ? 7 : 8;
  Value factors =
      arith::MulFOp::create(emit, scales, constantLike(emit, scales, isE4M3 ? 0x1.0004p-8F : 1));
  const Int half =
      emit.wrap(round(emit, arith::MulFOp::create(emit, wide, factors), emit.getF16Type()).stored);
  const Int magnitude = half & 0x7fff;
  const Int rounded = magnitude + ((magnitude >> droppedBits) & 1) + ((1 << (droppedBits - 1)) - 1);
  const Int code = ((rounded << (8 - droppedBits)) | (half & 0x8000)) >> 8;
  return magnitude.exceeds(0x7c00)
      .select(emit.constant(0x7f, Value(code).getType()), code)
      .resize(8);
}

Value computeScale(Emitter &emit, kernel::ScaleOp op, Value amax) {
  return unlessNotFinite(emit, amax, divideLimit(emit, op, amax));
}

// For an MX scale, adding a mantissa of all ones rounds the exponent up.
Value computeScale(Emitter &emit, kernel::BlockCastOp op, Value amax) {
  if (!op.getMx())
    return unlessNotFinite(emit, amax, divideLimit(emit, op, amax));
  const Int ratio = emit.bitsOf(arith::MulFOp::create(
      emit, amax, constantLike(emit, amax, 1 / op.getLimit().convertToFloat())));
  const Int above = ratio.exceeds(bitsOf(0x1p-127F)).select((ratio + 0x7fffff) & exponentMask, 0);
  return unlessNotFinite(emit, amax, emit.bitsOf(constantLike(emit, amax, 0x1p127F)) - above);
}

// An MX scale is inverted by negating its exponent, because the inverse for a block of zeros is
// subnormal, and dividing would then be slow. The inverse of a NaN scale does not matter, since its
// whole block is NaN.
Value invertScale(Emitter &emit, kernel::BlockCastOp op, Value scale) {
  if (!op.getMx())
    return arith::DivFOp::create(emit, constantLike(emit, scale, 1), scale);
  const Int bits = emit.bitsOf(constantLike(emit, scale, 0x1p127F)) - emit.bitsOf(scale);
  return emit.floatsOf(bits.max(bitsOf(0x1p-127F)), emit.getF32Type());
}

} // namespace f8c::compiler::cpu
