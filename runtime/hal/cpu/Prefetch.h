#pragma once

#include <bit>
#include <cstdint>

namespace f8c::runtime::cpu {

/// The software prefetch distance. The hardware's prefetcher stops at each page boundary.
constexpr std::int64_t prefetchBytes = 4096;

/// The offset may lie past the end of what `base` points to.
inline void prefetch(const void *base, std::int64_t offset) {
  __builtin_prefetch(std::bit_cast<const void *>(std::bit_cast<std::uintptr_t>(base) + offset));
}

} // namespace f8c::runtime::cpu
