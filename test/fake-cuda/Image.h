#pragma once

#include <cstddef>
#include <string_view>

namespace f8c::fake {

/// The head of what the NVRTC stand-in calls a cubin. A shared object for the host follows, and
/// then the source that it was made from, with its headers expanded.
struct Image {
  static constexpr std::string_view expectedMagic = "stand-in";

  char magic[expectedMagic.size()];
  /// Such as 90.
  int capability;
  /// Built for sm_90a or its like, so no other minor version runs it.
  int isSpecific;
  std::size_t codeBytes, sourceBytes;
};

} // namespace f8c::fake
