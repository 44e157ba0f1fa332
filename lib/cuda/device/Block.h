#pragma once

namespace f8c {

/// The threads in a block, for every kernel that f8c launches. Host code also reads this.
constexpr int blockThreads = 256;

} // namespace f8c
