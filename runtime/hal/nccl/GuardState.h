#pragma once

/// Host and device code both compile this file, so it includes nothing.

namespace f8c::runtime::cuda {

/// What each rank contributes to a vote. It has the layout of a `ClaimSummary`, whose length stands
/// where the number does, so that a rank which compares on the host can meet one which does not.
struct Ballot {
  /// Set in every number, and in no length.
  static constexpr unsigned long long mark = 1ULL << 63;

  unsigned long long hash, number;
};

/// In pinned host memory, where either side reads it without waiting for the other.
struct GuardState {
  /// The values of `verdict`. The last two carry a rank in their higher bits.
  static constexpr unsigned sound = 0, otherCall = 1, noBallot = 2, rankShift = 2;

  /// The host sets it before it aborts the communicator.
  unsigned isAborted;
  /// The GPU sets it once, at the first vote that fails.
  unsigned verdict;
  /// The number on that vote's ballots.
  unsigned long long number;
};

/// The tensors that one launch may fill with NaN. Strides count 16-bit words, and an element of
/// f32 is an innermost dimension of two.
struct PoisonTargets {
  static constexpr int capacity = 8, maxRank = 9;

  struct Target {
    unsigned short *words;
    long long count, rank, sizes[maxRank], strides[maxRank];
  };

  Target at[capacity];
  int count;
};

} // namespace f8c::runtime::cuda
