#pragma once

#include "tools/f8c/bench/Timer.h"

namespace f8c::cli {

struct Bar {
  std::string label;
  Spread value;
};

/// Returns an SVG of horizontal bars, with their quartiles and a line at 1.
std::string plot(std::string_view title, std::string_view axis, const std::vector<Bar> &bars);

} // namespace f8c::cli
