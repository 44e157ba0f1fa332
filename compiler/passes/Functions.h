#pragma once

/// Transcendental functions for every target, built on the target's own `exp` and `log`. None
/// branches. Each polynomial is a minimax fit of the relative error over the range where it is
/// used; docs/numerics.md gives the errors that result.

#include "compiler/Real.h"

namespace f8c::functions {

Real exp(Real x);
Real log(Real x);
Real sqrt(Real x);
Real expm1(Real x);
Real log1p(Real x);
/// With C's special cases.
Real pow(Real x, Real y);
/// A few multiplications or a square root, if `y` is a constant that allows it.
std::optional<Real> simplePow(Real x, double y);
/// Halves go away from zero.
Real round(Real x);

/// Past this magnitude, reducing an angle takes more precision than f32 arithmetic has.
constexpr float largeAngle = 0x1p20F;
/// `sin(x + quarterTurns * pi / 2)`, for 0, 1 or 2 quarter turns. Arguments past `largeAngle` go to
/// `math.sin` or `math.cos`. A target implements those two ops for such arguments only, behind a
/// branch, and returns any other argument unchanged.
Real sin(Real x, int quarterTurns = 0);
/// `sin(turns * pi / 2 + rest)`, for a whole number of `turns` and `|rest| <= pi / 4`.
Real sinOfReduced(Real turns, Real rest);

Real sigmoid(Real x);
Real tanh(Real x);
Real erf(Real x);
Real erfc(Real x);
/// `exp(-factor * x^2)` for a power of two, without the rounding error of the square.
Real gaussian(Real x, double factor);
/// The standard normal distribution function.
Real normalCdf(Real x);

} // namespace f8c::functions
