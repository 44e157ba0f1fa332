#pragma once

#include "lib/support/Fail.h"

#include <cstdio>
#include <cstring>

namespace f8c::cli {

/// Throws if anything that was printed is lost, now or earlier.
inline void flushOutput() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout))
    fail("cannot write to standard output: {}", std::strerror(errno));
}

} // namespace f8c::cli
