#pragma once

#include "f8c/Module.h"
#include "test/support/Reference.h"

namespace f8c::test {

/// A seeded model that mixes every op, type and kind of scaling, at odd widths. Values are used
/// again at random, and so are weights. Any four seeds in a row have every elementwise op.
std::string randomGraph(unsigned seed);

/// How many seeds the suite runs: `$F8C_TEST_GRAPHS`, or 24. For a GPU, each takes NVRTC some ten
/// seconds.
unsigned randomGraphCount();

/// Values for every argument, parameter and result gradient, with `rows` in each dynamic dimension.
/// Integers are zero.
Arrays randomInputs(const Module &module, std::int64_t rows, unsigned seed, float spread = 1);

} // namespace f8c::test
