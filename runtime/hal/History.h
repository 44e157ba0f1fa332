#pragma once

/// Host and device code both compile this file, so it includes nothing.

namespace f8c::runtime {

/// What one cast remembers, in device memory. A ring of `length` amaxes follows it. All are
/// the bits of floats that are not negative, which order as the integers do.
struct alignas(16) History {
  /// What `record` holds until the cast has run in this step.
  static constexpr unsigned nothing = 0xffffffff;
  static constexpr unsigned infinity = 0x7f800000;

  /// The amax that the ring gives; zero while it is empty.
  unsigned past;
  unsigned length, newest, mostRecent;
  /// The largest amax of this step. Only a finite one is appended.
  alignas(16) unsigned record;
  /// How often the cast has guessed its scale, and not had to cast again. Kernels find them here.
  unsigned guesses = 0, hits = 0;
};

/// The histories of a context, in device memory. Some of the pointers may be null.
struct HistoryTable {
  unsigned long long count;
  History **histories;
};

} // namespace f8c::runtime
