#pragma once

/// What the libFuzzer targets share. A reader may refuse any input with an `Error`. Any other
/// exception, a sanitizer's report, a hang and a broken promise are findings.

#include "f8c/Error.h"

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace f8c::test {

/// Each target defines it.
void fuzz(std::string_view input);

/// Runs a part of `fuzz` whose refusal does not end the run.
template <typename Work>
void attempt(Work work) try {
  work();
} catch (const Error &) {
  return;
}

inline void require(bool holds, const char *promise) {
  if (holds)
    return;
  std::fprintf(stderr, "broken promise: %s\n", promise);
  std::abort();
}

} // namespace f8c::test
