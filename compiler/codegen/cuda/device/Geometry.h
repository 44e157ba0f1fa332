/// The sizes that both the device headers and the choice of a schedule rely on.
#pragma once

namespace f8c {

/// A thread computes on 16 adjacent columns at a time, which fill one 16-byte access as float8. Its
/// part of a tile is that wide and `threadRows` high.
constexpr int lanes = 16, threadRows = 4;

/// The rows of a band: the unit of partial column sums, and the fewest rows whose transpose in
/// float8 fills a 32-byte sector.
constexpr int bandRows = 32;

} // namespace f8c
