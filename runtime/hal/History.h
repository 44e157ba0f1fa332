#pragma once

/// The layout of amax histories. Host and device code both compile this file, so it includes
/// nothing.

namespace f8c::runtime {

/// The amax history of one cast, in device memory. A ring buffer of `length` amaxes follows the
/// struct. Amaxes are stored as the bits of non-negative floats, which compare as integers do.
struct alignas(16) History {
  /// The value of `record` until the cast has run in this training step.
  static constexpr unsigned nothing = 0xffffffff;
  static constexpr unsigned infinity = 0x7f800000;

  /// The amax from which the next scale comes: the ring's largest entry or, with `mostRecent`, its
  /// newest. Zero while the ring is empty.
  unsigned past;
  unsigned length, newest, mostRecent;
  /// The largest amax of this training step. It is appended to the ring only if it is finite.
  alignas(16) unsigned record;
  /// How often the cast has guessed its scale, and how often the guess needed no second cast.
  /// Kernels update both at fixed offsets from `record`.
  unsigned guesses = 0, hits = 0;
};

/// The histories of a context, in device memory. Some of the pointers may be null.
struct HistoryTable {
  unsigned long long count;
  History **histories;
};

} // namespace f8c::runtime
