#include "compiler/passes/Functions.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace f8c::functions {
namespace {

Real floor(Real x) { return Real::make<math::FloorOp>({x}); }

/// `erfc(|x| * sqrt(factor))`. It is the Gaussian times a function that is smooth in `t`.
Real upperTail(Real x, double factor) {
  const Real t = reciprocal(fma(abs(x), 0.375 * std::sqrt(factor), 1));
  const Real smooth =
      t * polynomial(t, {0.21161282F, 0.21066096F, 0.20523137F, 0.1218327F, 0.27293664F,
                         -0.22824222F, 0.43134585F, -0.28680557F, 0.061427448F});
  return gaussian(x, factor) * smooth;
}

} // namespace

Real exp(Real x) { return Real::make<math::ExpOp>({x}); }
Real log(Real x) { return Real::make<math::LogOp>({x}); }
Real sqrt(Real x) { return Real::make<math::SqrtOp>({x}); }

Real expm1(Real x) {
  const Real series = polynomial(x, {0.5F, 0.16666675F, 0.041666634F, 0.0083324155F, 0.0013890029F,
                                     0.00020133458F, 2.4848772e-05F});
  return select(abs(x) < 0.75, x * fma(x, series, 1), exp(x) - 1);
}

// The second term makes up for the rounding of the sum.
Real log1p(Real x) {
  const Real sum = 1 + x, rough = log(sum);
  const Real corrected = fma(x - (sum - 1), reciprocal(sum), rough);
  return select(sum == 1, x, select(abs(rough) < INFINITY, corrected, rough));
}

Real pow(Real x, Real y) {
  const Real size = abs(x), half = y * 0.5;
  const Real magnitude =
      select(size == 1, 1, Real::make<math::Exp2Op>({y * Real::make<math::Log2Op>({size})}));
  const Real isOdd = half - floor(half) == 0.5;
  const Real hasNoRoot = (x < 0) & (x > -INFINITY) & (floor(y) < y);
  const Real power = select(hasNoRoot, NAN, select(isOdd, copySign(magnitude, x), magnitude));
  return select((y == 0) | (x == 1), 1, select(isNan(y), y, power));
}

std::optional<Real> simplePow(Real x, double y) {
  const double size = std::abs(y);
  if (!llvm::is_contained({0.5, 1.0, 2.0, 3.0, 4.0}, size))
    return std::nullopt;
  Real power = size == 0.5 ? sqrt(x) : x;
  for (int factors = 1; factors < size; ++factors)
    power = power * x;
  return y < 0 ? 1 / power : power;
}

// Adding one half itself would round the largest value below it up to 1.
Real round(Real x) { return Real::make<math::TruncOp>({x + copySign(0.5 - 0x1p-25, x)}); }

Real sinOfReduced(Real turns, Real rest) {
  const Real square = rest * rest;
  const Real sine =
      fma(rest * square,
          polynomial(square, {-0.16666666F, 0.008333269F, -0.00019828301F, 2.656235e-06F}), rest);
  const Real cosine =
      polynomial(square, {1, -0.49999997F, 0.041666407F, -0.0013881903F, 2.405844e-05F});

  const Real quadrant = fma(floor(turns * 0.25), -4, turns);
  const Real value = select((quadrant == 1) | (quadrant == 3), cosine, sine);
  return select(quadrant > 1, -value, value);
}

// Cody and Waite's reduction, with pi / 2 in three parts.
Real sin(Real x, int quarterTurns) {
  const Real large =
      quarterTurns == 1 ? Real::make<math::CosOp>({x}) : Real::make<math::SinOp>({x});
  const Real turns = Real::make<math::RoundEvenOp>({x * (2 / std::numbers::pi)});
  Real rest = x;
  for (const double partOfHalfPi : {0x1.921fb6p+0, -0x1.777a5cp-25, -0x1.ee59dap-50})
    rest = fma(turns, -partOfHalfPi, rest);
  const Real small = sinOfReduced(turns + quarterTurns, rest), isLarge = abs(x) > largeAngle;
  // The polynomial would lose the sign of a zero, which `large` keeps.
  return select(quarterTurns == 1 ? isLarge : isLarge | (x == 0),
                quarterTurns == 2 ? -large : large, small);
}

Real sigmoid(Real x) { return reciprocal(1 + exp(-x)); }

Real tanh(Real x) {
  const Real size = abs(x), square = x * x;
  const Real series = polynomial(square, {-0.33333316F, 0.1333272F, -0.053894535F, 0.021457793F,
                                          -0.0076658125F, 0.0017417567F});
  const Real large = fma(reciprocal(exp(size * 2) + 1), -2, 1);
  return copySign(select(size < 0.75, fma(size * square, series, size), large), x);
}

Real erf(Real x) {
  const Real series = polynomial(x * x, {0.12837917F, -0.37612626F, 0.11283579F, -0.026853347F,
                                         0.005187162F, -0.0007997853F, 7.806903e-05F});
  return select(abs(x) < 1, fma(x, series, x), copySign(1 - upperTail(x, 1), x));
}

Real erfc(Real x) {
  const Real tail = upperTail(x, 1);
  return select(x < 0, 2 - tail, tail);
}

Real gaussian(Real x, double factor) {
  // The result is zero well before the bound, past which the square's error could be NaN.
  const Real bounded = select(abs(x) > 32, 32, x), square = bounded * bounded;
  return exp(square * -factor) * fma(fma(bounded, bounded, -square), -factor, 1);
}

Real normalCdf(Real x) {
  const Real tail = upperTail(x, 0.5) * 0.5;
  return select(x < 0, tail, 1 - tail);
}

} // namespace f8c::functions
