#pragma once

/// The data of `CollectiveGuard`. Host and device code both compile this file, so it includes
/// nothing.

namespace f8c::runtime::cuda {

/// One rank's contribution to a vote. The layout is that of a `ClaimSummary`, with `number` in
/// place of `length`. So the all-gather still matches if one rank compares calls on the host while
/// another votes on the GPU.
struct Ballot {
  /// A bit that is set in every `number`, and never in a `ClaimSummary::length`.
  static constexpr unsigned long long mark = 1ULL << 63;

  unsigned long long hash, number;
};

/// The guard's status, in pinned host memory that host and GPU both read without synchronizing.
struct GuardState {
  /// The values of `verdict`. `otherCall` and `noBallot` are combined with `rank << rankShift`.
  static constexpr unsigned sound = 0, otherCall = 1, noBallot = 2, rankShift = 2;

  /// Set by the host before it aborts the communicator.
  unsigned isAborted;
  /// Set by the GPU once, at the first vote that fails.
  unsigned verdict;
  /// The number on the ballots of the vote that failed.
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
