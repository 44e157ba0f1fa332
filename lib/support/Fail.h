#pragma once

/// Error reporting, which every other folder uses.
///
/// This folder holds utilities that know nothing of plans, targets or devices: errors, files, the
/// disk cache, shared libraries, limits and shapes. A failure is always an `Error` whose message is
/// meant for the user. Nothing here prints or exits.

#include "f8c/Error.h"

#include <fmt/format.h>

namespace f8c {

/// Throws an `Error` with a formatted message.
template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args &&...args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

template <typename... Arguments>
[[noreturn]] void failOutOfMemory(fmt::format_string<Arguments...> format,
                                  Arguments &&...arguments) {
  throw OutOfMemoryError("out of memory: " +
                         fmt::format(format, std::forward<Arguments>(arguments)...));
}

} // namespace f8c
