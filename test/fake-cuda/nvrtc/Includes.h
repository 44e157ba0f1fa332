#pragma once

#include <map>
#include <string>

namespace f8c::fake {

/// The source and the named headers that `nvrtcCreateProgram` takes.
struct ProgramText {
  /// Returns one translation unit, with each named header in place of its `#include`. Any other
  /// `#include` stays, and the host compiler refuses it.
  std::string expandIncludes() const;

  std::string text;
  std::map<std::string, std::string> headers = {};
};

} // namespace f8c::fake
