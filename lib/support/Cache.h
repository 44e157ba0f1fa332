#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace f8c {

/// Returns what `compile` returns, from the disk cache if it has run for this `key` before. The key
/// lists everything that the code depends on: source, options and the compiler's version.
///
/// The cache is `$F8C_CACHE_DIR`, or `f8c` in the XDG cache. Beyond `$F8C_CACHE_MIB`, the entries
/// that were used longest ago are removed. Threads and processes share it with no lock.
///
/// It fails only if that bound is not a number: a damaged entry is a miss, and an entry that cannot
/// be written is dropped.
std::string compileOnce(const std::vector<std::string_view> &key,
                        const std::function<std::string()> &compile);

} // namespace f8c
