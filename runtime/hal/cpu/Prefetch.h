#pragma once

#include <bit>
#include <cstdint>

namespace f8c::runtime::cpu {

/// How far ahead a pass asks for memory. The hardware's own prefetch stops at each page.
constexpr std::int64_t prefetchBytes = 4096;

/// The offset may lie past the end of what `base` points to.
inline void prefetch(const void *base, std::int64_t offset) {
  __builtin_prefetch(std::bit_cast<const void *>(std::bit_cast<std::uintptr_t>(base) + offset));
}

} // namespace f8c::runtime::cpu
