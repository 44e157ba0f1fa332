#pragma once

#include <stdexcept>

namespace f8c {

/// Every failure that f8c reports. The message names the cause, and a model's line and column.
class Error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// The device, or the context's allocator, has no room. A smaller call may still succeed.
class OutOfMemoryError : public Error {
public:
  using Error::Error;
};

} // namespace f8c
