#pragma once

#include "f8c/TensorView.h"
#include "runtime/hal/cuda/Gpu.h"
#include "runtime/hal/nccl/GuardState.h"

#include <optional>
#include <span>

namespace f8c::runtime::cuda {

/// Finds out on the GPU whether collectives did what the host meant, so the host need not wait.
///
/// NCCL pairs up the ranks' collectives by their order alone, and an aborted one ends like any
/// other, with undefined values. So the ranks vote: each casts a ballot with a running number and
/// the hash of its call, an all-gather exchanges the ballots, and a kernel compares them. The first
/// vote that fails marks the guard for good. From then on, `poison` writes NaN.
class CollectiveGuard {
public:
  struct Failure {
    /// Whether `rank` made another call. Otherwise its ballot did not come, or it had failed.
    bool isOtherCall;
    int rank;
    std::uint64_t vote;
  };

  CollectiveGuard(const Gpu &gpu, int rank, int size, CUstream stream);

  /// Begins a vote, by writing this rank's ballot at its place in `ballots`.
  void cast(std::uint64_t hash);
  /// Device memory with a ballot for each rank, which the caller all-gathers in place.
  Ballot *ballots() const { return static_cast<Ballot *>(memory.get()); }
  /// Ends the vote.
  void count();
  /// How many have begun, which is also the number of the last.
  std::uint64_t votes() const { return own.number - Ballot::mark; }

  /// Fills the views, whose elements have 2 or 4 bytes, with NaN if a vote has failed by the time
  /// that `on` gets there. Otherwise the launch exits at once.
  void poison(std::span<const TensorView> views, CUstream on) const;

  // Any thread may call these two, and neither calls the driver.
  /// Fails every vote that has not yet run on the GPU.
  void noteAbort();
  /// What the votes that have run so far have found.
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
