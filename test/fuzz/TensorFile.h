#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

namespace f8c::test {

/// The safetensors file that an input stands for. A header of a new length would never match the
/// size before it, so an input that starts with '{' is a header, a zero byte, and then the data.
/// Any other is the file itself.
inline std::string makeTensorFile(std::string_view input) {
  if (!input.starts_with('{'))
    return std::string(input);
  const std::uint64_t size = std::min(input.find('\0'), input.size());
  std::string bytes(reinterpret_cast<const char *>(&size), sizeof size);
  return bytes.append(input).erase(sizeof size + size, 1);
}

} // namespace f8c::test
