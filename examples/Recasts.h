#pragma once

#include "f8c/Context.h"

#include <fmt/format.h>

/// Says how often a guessed scale did not fit its tensor, which then took a second pass.
inline void printRecasts(const f8c::Context &context) {
  std::int64_t casts = 0, repeated = 0;
  for (const f8c::GuessReport &counts : context.guessCounts()) {
    casts += counts.guesses;
    repeated += counts.guesses - counts.hits;
  }
  if (casts > 0)
    fmt::print("repeated {:.1f} % of {} casts with a guessed scale\n",
               100.0 * static_cast<double>(repeated) / static_cast<double>(casts), casts);
}
