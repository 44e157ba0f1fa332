#pragma once

#include <cstdint>
#include <span>

namespace f8c::runtime {

/// A buffer that needs a place in an arena from one step to another, both included.
struct LiveInterval {
  std::size_t bytes;
  std::uint32_t first, last;
  /// On entry to `pack`, the lowest offset that the buffer may have.
  std::size_t offset = 0;
};

/// Raises the offsets until no two intervals that overlap in time share a byte, and none touches or
/// straddles the fence, which may be empty. Returns the end of the highest buffer, or of the fence.
std::size_t pack(std::span<LiveInterval> intervals, std::size_t fenceBegin, std::size_t fenceEnd);

} // namespace f8c::runtime
