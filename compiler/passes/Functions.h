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

/// `sin(x + quarterTurns * pi / 2)`, or NaN if `|x| > 2^21`.
Real sin(Real x, int quarterTurns = 0);

Real sigmoid(Real x);
Real tanh(Real x);
Real erf(Real x);
Real erfc(Real x);
/// `exp(-factor * x^2)` for a power of two, without the rounding error of the square.
Real gaussian(Real x, double factor);
/// The standard normal distribution function.
Real normalCdf(Real x);

} // namespace f8c::functions
