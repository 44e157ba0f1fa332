#pragma once

#include "f8c/Error.h"

#include <fmt/format.h>

namespace f8c {

/// Throws an `Error` with a formatted message.
template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args &&...args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

} // namespace f8c
