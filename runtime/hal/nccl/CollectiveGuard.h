#pragma once

#include "f8c/TensorView.h"
#include "runtime/hal/cuda/Gpu.h"
#include "runtime/hal/nccl/GuardState.h"

#include <optional>
#include <span>

namespace f8c::runtime::cuda {

/// Checks on the GPU that all ranks ran the same collectives to completion, so that the host need
/// not wait.
///
/// NCCL matches the ranks' collectives by their order alone, and an aborted collective completes
/// like any other, with undefined values. So the ranks *vote*: each casts a *ballot* with a
/// sequence number and the hash of its call, an all-gather exchanges the ballots, and a kernel
/// compares them. The first vote that fails marks the guard permanently. From then on, `poison`
/// writes NaN.
class CollectiveGuard {
public:
  struct Failure {
    /// Whether `rank` made a different call. If not, its ballot is missing or it had already
    /// failed.
    bool isOtherCall;
    int rank;
    std::uint64_t vote;
  };

  CollectiveGuard(const Gpu &gpu, int rank, int size, CUstream stream);

  /// Begins a vote, by writing this rank's ballot at its place in `ballots`.
  void cast(std::uint64_t hash);
  /// Device memory with a ballot for each rank, which the caller all-gathers in place.
  Ballot *ballots() const { return static_cast<Ballot *>(memory.get()); }
  /// Ends the vote, by comparing the gathered ballots.
  void count();
  /// Returns the number of votes begun, which is also the sequence number of the latest.
  std::uint64_t votes() const { return own.number - Ballot::mark; }

  /// Fills the views with NaN if a vote has failed by the time that this launch runs on the stream
  /// `on`. Otherwise the kernel exits at once. The views' elements must have 2 or 4 bytes.
  void poison(std::span<const TensorView> views, CUstream on) const;

  // Any thread may call `noteAbort` and `failure`. Neither calls the driver.
  /// Fails every vote that has not yet run on the GPU.
  void noteAbort();
  /// Returns the first failure among the votes that have run so far.
  std::optional<Failure> failure() const;

private:
  unsigned *hasFailed() const { return reinterpret_cast<unsigned *>(ballots() + size); }
  GuardState *state() const { return static_cast<GuardState *>(pinned.get()); }

  const Gpu &gpu;
  const int rank, size;
  CUstream stream;
  const Handle<CUmodule> module;
  CUfunction castKernel, countKernel, poisonKernel;
  const Handle<void *> memory, pinned;
  Ballot own{0, Ballot::mark};
};

} // namespace f8c::runtime::cuda
