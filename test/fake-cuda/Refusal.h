#pragma once

#include <fmt/format.h>

#include <cstdio>
#include <stdexcept>
#include <utility>

namespace f8c::fake {

/// Why a library turns a call down, or why its work fails. `Status` is that library's result type.
template <typename Status>
struct Refusal : std::runtime_error {
  Refusal(Status status, const std::string &reason) : runtime_error(reason), status(status) {}

  /// The real libraries give only a status, which is too little to mend a test by.
  Status report(std::string_view where) const {
    fmt::print(stderr, "fake-cuda: {}: {}\n", where, what());
    return status;
  }

  Status status;
};

template <typename Status, typename... Args>
[[noreturn]] void refuse(Status status, fmt::format_string<Args...> reason, Args &&...args) {
  throw Refusal(status, fmt::format(reason, std::forward<Args>(args)...));
}

template <typename Status, typename... Args>
void require(bool holds, Status status, fmt::format_string<Args...> reason, Args &&...args) {
  if (!holds)
    refuse(status, reason, std::forward<Args>(args)...);
}

/// Runs the body of the API function `name`. Zero is success in every library.
template <typename Status, typename Body>
Status answer(std::string_view name, Body &&body) {
  try {
    body();
    return Status{};
  } catch (const Refusal<Status> &refusal) {
    return refusal.report(name);
  }
}

} // namespace f8c::fake
