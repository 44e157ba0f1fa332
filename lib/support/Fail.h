#pragma once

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
