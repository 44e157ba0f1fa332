#pragma once

#include "tools/f8c/bench/Timer.h"

namespace f8c::cli {

struct Bar {
  std::string label;
  Spread value;
};

/// Returns an SVG of horizontal bars for the medians, with whiskers for the quartiles, a line for
/// the baseline at 1, and a legend. `axis` should name that baseline.
std::string plot(std::string_view title, std::string_view axis, const std::vector<Bar> &bars);

} // namespace f8c::cli
