#pragma once

#include "runtime/memory/WeightSource.h"

namespace f8c::runtime {

/// The state of the weights and histories at the time when a call's work runs.
struct Version {
  std::uint64_t step = 0, weights = 0;
  /// A replay may come after any change, so a capture trusts only the casts that it has made.
  std::optional<std::uint64_t> capture;
};

/// Counts the changes to a context that make something out of date.
struct ChangeCounters {
  /// Notes a call that makes weight casts, or makes them stale.
  void note(const Submission &submission) { hasUnseenReplays |= submission.isInCallersGraph; }
  /// Notes such a call, and returns its version.
  Version versionOf(const Submission &submission);

  /// The changes of the histories. Each makes all live tapes unusable.
  std::uint64_t step = 0;
  /// The times that any weight may have changed.
  std::uint64_t weights = 0;
  /// The layers made, destroyed, rebound and reserved, and the changes of memory options. Each
  /// makes every `Graph` capture again.
  std::uint64_t revision = 0;
  /// Set once the caller has captured such a call. The host cannot see its replays, so from then on
  /// no plain call trusts a cached cast.
  bool hasUnseenReplays = false;
};

/// Tracks which of a layer's cached values are valid under `ContextOptions::keepCasts`, so that a
/// forward call computes only the others. The record of a weight's amax counts as such a value,
/// since recording it once in a training step is enough.
class WeightCastCache : public WeightSource, BudgetedAllocator::Holder {
public:
  WeightCastCache(std::shared_ptr<BudgetedAllocator> allocator, LayerMemory &memory,
                  ChangeCounters &counters);

  void rebind(std::size_t index, const TensorView &value) override;
  void prepare(LayerCall &call) override;
  void finish(LayerCall &call) override;

private:
  bool evict() override { return std::exchange(block, nullptr) != nullptr; }
  /// A numerics report runs another plan, which is to show every cast.
  bool serves(const Invocation &call) const { return call.isForward() && &call.graph == &graph; }
  void invalidate(const BufferSet &stale);

  LayerMemory &memory;
  ChangeCounters &counters;
  const DependencyGraph &graph = memory.scheduler.graph;
  const BufferSet staleAfterStep;
  /// The block that `isValid` describes, and the version of the last call that used it.
  std::shared_ptr<CastStorage::Block> block;
  Version last;
  BufferSet isValid;
};

} // namespace f8c::runtime
