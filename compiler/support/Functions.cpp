#include "compiler/support/Functions.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace f8c::compiler::functions {
namespace {

FloatExpr floor(FloatExpr x) { return FloatExpr::make<math::FloorOp>({x}); }

/// `erfc(|x| * sqrt(factor))`. The result is the Gaussian times a function that is smooth in `t`.
FloatExpr upperTail(FloatExpr x, double factor) {
  const FloatExpr t = reciprocal(fma(abs(x), 0.375 * std::sqrt(factor), 1));
  const FloatExpr smooth =
      t * polynomial(t, {0.21161282F, 0.21066096F, 0.20523137F, 0.1218327F, 0.27293664F,
                         -0.22824222F, 0.43134585F, -0.28680557F, 0.061427448F});
  return gaussian(x, factor) * smooth;
}

} // namespace

FloatExpr exp(FloatExpr x) { return FloatExpr::make<math::ExpOp>({x}); }
FloatExpr log(FloatExpr x) { return FloatExpr::make<math::LogOp>({x}); }
FloatExpr sqrt(FloatExpr x) { return FloatExpr::make<math::SqrtOp>({x}); }

FloatExpr expm1(FloatExpr x) {
  const FloatExpr series = polynomial(x, {0.5F, 0.16666675F, 0.041666634F, 0.0083324155F,
                                          0.0013890029F, 0.00020133458F, 2.4848772e-05F});
  return select(abs(x) < 0.75, x * fma(x, series, 1), exp(x) - 1);
}

// The second term corrects for the rounding error of `1 + x`.
FloatExpr log1p(FloatExpr x) {
  const FloatExpr sum = 1 + x, rough = log(sum);
  const FloatExpr corrected = fma(x - (sum - 1), reciprocal(sum), rough);
  return select(sum == 1, x, select(abs(rough) < INFINITY, corrected, rough));
}

FloatExpr pow(FloatExpr x, FloatExpr y) {
  const FloatExpr size = abs(x), half = y * 0.5;
  const FloatExpr magnitude = select(
      size == 1, 1, FloatExpr::make<math::Exp2Op>({y * FloatExpr::make<math::Log2Op>({size})}));
  const FloatExpr isOdd = half - floor(half) == 0.5;
  const FloatExpr hasNoRoot = (x < 0) & (x > -INFINITY) & (floor(y) < y);
  const FloatExpr power = select(hasNoRoot, NAN, select(isOdd, copySign(magnitude, x), magnitude));
  return select((y == 0) | (x == 1), 1, select(isNan(y), y, power));
}

std::optional<FloatExpr> simplePow(FloatExpr x, double y) {
  const double size = std::abs(y);
  if (!llvm::is_contained({0.5, 1.0, 2.0, 3.0, 4.0}, size))
    return std::nullopt;
  FloatExpr power = size == 0.5 ? sqrt(x) : x;
  for (int factors = 1; factors < size; ++factors)
    power = power * x;
  return y < 0 ? 1 / power : power;
}

// Adding exactly 0.5 would round the largest float below 0.5 up to 1.
FloatExpr round(FloatExpr x) {
  return FloatExpr::make<math::TruncOp>({x + copySign(0.5 - 0x1p-25, x)});
}

FloatExpr sinOfReduced(FloatExpr turns, FloatExpr rest) {
  const FloatExpr square = rest * rest;
  const FloatExpr sine =
      fma(rest * square,
          polynomial(square, {-0.16666666F, 0.008333269F, -0.00019828301F, 2.656235e-06F}), rest);
  const FloatExpr cosine =
      polynomial(square, {1, -0.49999997F, 0.041666407F, -0.0013881903F, 2.405844e-05F});

  const FloatExpr quadrant = fma(floor(turns * 0.25), -4, turns);
  const FloatExpr value = select((quadrant == 1) | (quadrant == 3), cosine, sine);
  return select(quadrant > 1, -value, value);
}

// Cody and Waite's reduction, with pi / 2 in three parts.
FloatExpr sin(FloatExpr x, int quarterTurns) {
  const FloatExpr large =
      quarterTurns == 1 ? FloatExpr::make<math::CosOp>({x}) : FloatExpr::make<math::SinOp>({x});
  const FloatExpr turns = FloatExpr::make<math::RoundEvenOp>({x * (2 / std::numbers::pi)});
  FloatExpr rest = x;
  for (const double partOfHalfPi : {0x1.921fb6p+0, -0x1.777a5cp-25, -0x1.ee59dap-50})
    rest = fma(turns, -partOfHalfPi, rest);
  const FloatExpr small = sinOfReduced(turns + quarterTurns, rest), isLarge = abs(x) > largeAngle;
  // The polynomial would lose the sign of a zero, which `large` keeps.
  return select(quarterTurns == 1 ? isLarge : isLarge | (x == 0),
                quarterTurns == 2 ? -large : large, small);
}

FloatExpr sigmoid(FloatExpr x) { return reciprocal(1 + exp(-x)); }

FloatExpr tanh(FloatExpr x) {
  const FloatExpr size = abs(x), square = x * x;
  const FloatExpr series = polynomial(square, {-0.33333316F, 0.1333272F, -0.053894535F,
                                               0.021457793F, -0.0076658125F, 0.0017417567F});
  const FloatExpr large = fma(reciprocal(exp(size * 2) + 1), -2, 1);
  return copySign(select(size < 0.75, fma(size * square, series, size), large), x);
}

FloatExpr erf(FloatExpr x) {
  const FloatExpr series = polynomial(x * x, {0.12837917F, -0.37612626F, 0.11283579F, -0.026853347F,
                                              0.005187162F, -0.0007997853F, 7.806903e-05F});
  return select(abs(x) < 1, fma(x, series, x), copySign(1 - upperTail(x, 1), x));
}

FloatExpr erfc(FloatExpr x) {
  const FloatExpr tail = upperTail(x, 1);
  return select(x < 0, 2 - tail, tail);
}

FloatExpr gaussian(FloatExpr x, double factor) {
  // The result is zero well before the bound, past which the square's error could be NaN.
  const FloatExpr bounded = select(abs(x) > 32, 32, x), square = bounded * bounded;
  return exp(square * -factor) * fma(fma(bounded, bounded, -square), -factor, 1);
}

FloatExpr normalCdf(FloatExpr x) {
  const FloatExpr tail = upperTail(x, 0.5) * 0.5;
  return select(x < 0, tail, 1 - tail);
}

} // namespace f8c::compiler::functions
