#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace f8c {

/// Returns the result of `compile`, from the disk cache if it has run for this `key` before. The
/// key must list everything that the result depends on: source, options and the compiler's version.
///
/// The cache is `$F8C_CACHE_DIR`, or `f8c` in the XDG cache. When it exceeds `$F8C_CACHE_MIB`, the
/// least recently used entries are evicted. Threads and processes share it without a lock.
///
/// The cache itself throws only if that bound is not a number. A damaged entry is a miss, and an
/// entry that cannot be written is dropped.
std::string compileOnce(const std::vector<std::string_view> &key,
                        const std::function<std::string()> &compile);

} // namespace f8c
