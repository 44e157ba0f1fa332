#pragma once

/// Transcendental functions for every target, built on the target's own `exp` and `log`. None
/// branches. Each polynomial is a minimax fit of the relative error over the range where it is
/// used; docs/numerics.md gives the errors that result.

#include "compiler/support/FloatExpr.h"

namespace f8c::compiler::functions {

FloatExpr exp(FloatExpr x);
FloatExpr log(FloatExpr x);
FloatExpr sqrt(FloatExpr x);
FloatExpr expm1(FloatExpr x);
FloatExpr log1p(FloatExpr x);
/// Has the special cases of C's `pow`.
FloatExpr pow(FloatExpr x, FloatExpr y);
/// Returns `pow(x, y)` as a few multiplications or a square root, if the constant `y` allows it.
std::optional<FloatExpr> simplePow(FloatExpr x, double y);
/// Rounds to the nearest integer, with ties away from zero.
FloatExpr round(FloatExpr x);

/// Past this magnitude, reducing an angle takes more precision than f32 arithmetic has.
constexpr float largeAngle = 0x1p20F;
/// `sin(x + quarterTurns * pi / 2)`, for 0, 1 or 2 quarter turns. Arguments past `largeAngle` go to
/// `math.sin` or `math.cos`. A target implements those two ops for such arguments only, behind a
/// branch, and returns any other argument unchanged.
FloatExpr sin(FloatExpr x, int quarterTurns = 0);
/// `sin(turns * pi / 2 + rest)`, for a whole number of `turns` and `|rest| <= pi / 4`.
FloatExpr sinOfReduced(FloatExpr turns, FloatExpr rest);

FloatExpr sigmoid(FloatExpr x);
FloatExpr tanh(FloatExpr x);
FloatExpr erf(FloatExpr x);
FloatExpr erfc(FloatExpr x);
/// `exp(-factor * x^2)` for a power of two, without the rounding error of the square.
FloatExpr gaussian(FloatExpr x, double factor);
/// The standard normal distribution function.
FloatExpr normalCdf(FloatExpr x);

} // namespace f8c::compiler::functions
