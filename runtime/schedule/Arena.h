#pragma once

#include <cstdint>
#include <span>

namespace f8c::runtime {

/// Something that needs a place in an arena from one task to another, both included.
struct Tenure {
  std::size_t bytes;
  std::uint32_t first, last;
  /// It may lie from here on.
  std::size_t offset = 0;
};

/// Raises the offsets until no two tenures that overlap in time share a byte, and none touches the
/// fence, which may be empty and still divides the arena. Returns the end of all that.
std::size_t pack(std::span<Tenure> tenures, std::size_t fenceBegin, std::size_t fenceEnd);

} // namespace f8c::runtime
