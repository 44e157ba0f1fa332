#pragma once

#include <fmt/format.h>

#include <charconv>
#include <cmath>

namespace f8c {

/// Returns the shortest digits that read back as `value`, with the decimal point that
/// MLIR and C need: "100.0", or "1.e-05". fmt's own `{:#}` differs between its versions.
inline std::string floatLiteral(float value) {
  std::string text = fmt::format("{}", value);
  // fmt's versions agree on when a double takes an exponent, but not on when a float does.
  double shortest = 0;
  std::from_chars(text.data(), text.data() + text.size(), shortest);
  text = fmt::format("{}", shortest);
  if (!std::isfinite(value) || text.find('.') != std::string::npos)
    return text;
  const std::size_t exponent = text.find('e');
  return exponent == std::string::npos ? text + ".0" : text.insert(exponent, ".");
}

} // namespace f8c
