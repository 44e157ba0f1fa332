#include "compiler/codegen/cpu/Elementary.h"

#include "compiler/support/Functions.h"

#include <bit>
#include <cmath>
#include <numbers>

using namespace mlir;

namespace f8c::compiler::cpu {
namespace {

constexpr double ln2High = 0x1.62e43p-1, ln2Low = -0x1.05c61p-29;
constexpr int mantissaBits = 23, bias = 127;
/// Adding this constant rounds a small value to an integer, which then sits in the sum's low bits.
constexpr float shifter = 0x1.8p23F;

FloatExpr floatsOf(Emitter &emit, Value bits) {
  return {emit, emit.floatsOf(bits, emit.getF32Type())};
}

/// Clamps `x` to [-bound, bound] and propagates NaN, in one instruction for each bound.
FloatExpr clamp(FloatExpr x, double bound) {
  const FloatExpr below = select(x > bound, bound, x);
  return select(below < -bound, -bound, below);
}

/// Returns `2^n * e^rest`, given `shifted = n + shifter` and `|rest| <= ln(2) / 2`.
FloatExpr scaledExp(Emitter &emit, FloatExpr shifted, FloatExpr rest) {
  const FloatExpr near =
      polynomial(rest, {1, 1, 0.49999994F, 0.16666521F, 0.041668266F, 0.008368676F, 0.0013820743F});
  // 2^n is applied as two factors, since one could not reach the subnormals or infinity.
  const Int both = emit.bitsOf(shifted) - (bitsOf(shifter) - (2L * bias)), first = both >> 1;
  const FloatExpr half = near * floatsOf(emit, first << mantissaBits);
  return half * floatsOf(emit, (both - first) << mantissaBits);
}

FloatExpr exp(Emitter &emit, FloatExpr unbounded) {
  const FloatExpr x = clamp(unbounded, 110), shifted = fma(x, std::numbers::log2e, shifter);
  const FloatExpr n = shifted - shifter;
  return scaledExp(emit, shifted, fma(n, -ln2Low, fma(n, -ln2High, x)));
}

FloatExpr exp2(Emitter &emit, FloatExpr unbounded) {
  const FloatExpr x = clamp(unbounded, 160), shifted = x + shifter;
  return scaledExp(emit, shifted, (x - (shifted - shifter)) * std::numbers::ln2);
}

// x = 2^n (1 + f), with 1 + f between the square roots of 1/2 and 2.
FloatExpr log(Emitter &emit, FloatExpr x, bool isBinary) {
  const int64_t lowest = bitsOf(std::numbers::sqrt2_v<float> / 2);
  const FloatExpr isSubnormal = x < 0x1p-126;
  const Int bits = emit.bitsOf(select(isSubnormal, x * 0x1p23, x)) + (bitsOf(1) - lowest);
  const FloatExpr f = floatsOf(emit, (bits & ((1 << mantissaBits) - 1)) + lowest) - 1;
  const FloatExpr shifted = floatsOf(emit, (bits >> mantissaBits) + bitsOf(shifter));
  const FloatExpr n = shifted - select(isSubnormal, shifter + bias + 23, shifter + bias);

  const FloatExpr series = polynomial(f, {-0.5F, 0.3333333F, -0.2500082F, 0.20001243F, -0.1662341F,
                                          0.1420154F, -0.13159554F, 0.12762491F, -0.07636935F});
  const FloatExpr near = fma(f * f, series, f);
  const FloatExpr value =
      isBinary ? fma(near, std::numbers::log2e, n) : fma(n, ln2High, fma(n, ln2Low, near));
  const FloatExpr atOrBelowZero = select(x == 0, -INFINITY, NAN);
  return select(x > 0, select(x < INFINITY, value, x), atOrBelowZero);
}

/// Writes `x` as `turns * pi / 2 + rest`, with `turns` correct modulo 4, by Payne-Hanek range
/// reduction. 1 / (2 pi) is split into parts of 28 bits. The product of an f32 with each part is
/// exact in f64, so whole turns drop out with no error. An infinity gives NaN.
std::pair<FloatExpr, FloatExpr> reduceLargeAngle(Emitter &emit, FloatExpr x) {
  constexpr std::array parts = {0xa2f9836p-30,  0xe4e4415p-58,  0x29fc275p-86, 0x7d1f534p-114,
                                0xddc0db6p-142, 0x295993cp-170, 0x439041fp-198};
  auto constant = [&](ArrayRef<double> values, VectorType type) {
    return FloatExpr(emit, arith::ConstantOp::create(emit, DenseElementsAttr::get(type, values)));
  };
  auto nearest = [](FloatExpr value) { return FloatExpr::make<math::RoundEvenOp>({value}); };
  const VectorType doubles = emit.vectorOf(emit.getF64Type());
  const FloatExpr wide(emit, arith::ExtFOp::create(emit, doubles, Value(x))),
      zero = constant(0.0, doubles);
  const Value table = constant(parts, VectorType::get(parts.size(), emit.getF64Type()));

  auto addPart = [&](OpBuilder &, Location, Value index, ValueRange sums) {
    const Value part = LLVM::ExtractElementOp::create(emit, table, index);
    const FloatExpr product = wide * FloatExpr(emit, emit.splat(part));
    const FloatExpr quarters =
        fma(product - nearest(product), constant(4.0, doubles), FloatExpr(emit, sums[1]));
    const FloatExpr whole = nearest(quarters);
    scf::YieldOp::create(emit, ValueRange{FloatExpr(emit, sums[0]) + whole, quarters - whole});
  };
  const Value begin = emit.constant(0), end = emit.constant(parts.size()), step = emit.constant(1);
  auto loop = scf::ForOp::create(emit, begin, end, step, ValueRange{zero, zero}, addPart);
  auto narrow = [&](Value value) {
    return FloatExpr(emit, arith::TruncFOp::create(emit, Value(x).getType(), value));
  };
  const FloatExpr turns = narrow(loop.getResult(0));
  return {turns,
          narrow(FloatExpr(emit, loop.getResult(1)) * constant(std::numbers::pi / 2, doubles))};
}

/// Returns `sin(x + quarterTurns * pi / 2)` in the lanes beyond `functions::largeAngle`, and `x` in
/// the others.
Value sinOfLarge(Emitter &emit, FloatExpr x, int quarterTurns) {
  const FloatExpr isLarge = abs(x) > functions::largeAngle;
  const Value isAnyLarge = vector::ReductionOp::create(emit, vector::CombiningKind::OR, isLarge);
  auto compute = [&](OpBuilder &, Location) {
    const auto [turns, rest] = reduceLargeAngle(emit, x);
    const FloatExpr sine = functions::sinOfReduced(turns + quarterTurns, rest);
    scf::YieldOp::create(emit, Value(select(isLarge, sine, x)));
  };
  auto skip = [&](OpBuilder &, Location) { scf::YieldOp::create(emit, Value(x)); };
  return scf::IfOp::create(emit, isAnyLarge, compute, skip).getResult(0);
}

} // namespace

Value vectorize(Emitter &emit, Operation *op, ValueRange operands) {
  const FloatExpr x(emit, operands.front());
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](math::ExpOp) { return exp(emit, x); })
      .Case([&](math::Exp2Op) { return exp2(emit, x); })
      .Case([&](math::LogOp) { return log(emit, x, /*isBinary=*/false); })
      .Case([&](math::Log2Op) { return log(emit, x, /*isBinary=*/true); })
      .Case([&](math::SinOp) { return sinOfLarge(emit, x, 0); })
      .Case([&](math::CosOp) { return sinOfLarge(emit, x, 1); })
      // Drop the `afn` flag, under which LLVM would approximate a division differently on each CPU.
      .Case([&](arith::DivFOp) { return x / FloatExpr(emit, operands[1]); })
      .Default([&](Operation *) {
        Operation *copy = emit.clone(*op);
        copy->setOperands(operands);
        copy->getResult(0).setType(emit.vectorOf(op->getResultTypes()[0]));
        return copy->getResult(0);
      });
}

} // namespace f8c::compiler::cpu
