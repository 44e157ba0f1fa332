#pragma once

#include "lib/support/Fail.h"

#include <cstdio>
#include <cstring>

namespace f8c::cli {

/// Flushes standard output. Throws if this or any earlier write to it has failed.
inline void flushOutput() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout))
    fail("cannot write to standard output: {}", std::strerror(errno));
}

} // namespace f8c::cli
