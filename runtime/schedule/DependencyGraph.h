#pragma once

#include "f8c/Memory.h"
#include "lib/plan/Plan.h"

#include <array>

namespace f8c::runtime {

/// What becomes of the values that depend only on parameters, which are mostly weight casts.
enum class CastPolicy : std::uint8_t {
  /// Tapes save them as they do any other value.
  Save,
  /// No tape saves a matrix of them.
  Recompute,
  /// The layer caches those that other work reads, for all of its tapes and later calls.
  Cache,
};

/// Which writes of a plan depend on which buffers, whatever the sizes. The plan must outlive it.
struct DependencyGraph {
  explicit DependencyGraph(const Plan &plan, CastPolicy castPolicy = CastPolicy::Save);

  struct Part : StepPart {
    std::uint32_t step;
    /// The part's range in the graph's `writes`.
    std::uint32_t begin, end;
  };

  /// A probe counts as a write of the cast that it looks at, so that it runs whenever that does.
  struct Write : StepPart::Access {
    std::uint32_t part;
    /// The position among the writes of its step.
    std::uint32_t position;
  };

  std::size_t bufferCount() const { return plan.buffers.size(); }
  Role roleOf(BufferId id) const { return plan.buffers[id].role; }
  const Step &stepOf(const Part &part) const { return plan.steps[part.step]; }
  /// Whether the forward pass computes a buffer, so that backward can as well.
  bool canRecompute(BufferId id) const { return !forwardWritesOf[id].empty(); }
  /// Returns what a recomputed write reads in place of `source`: for a history, the amax that the
  /// forward pass used, and for any other buffer, itself.
  BufferId sourceWhenRecomputed(BufferId source) const { return recomputedSources[source]; }
  /// Whether a buffer is saved whenever it is needed, so that a search has no choice to make: an
  /// amax, a scale, a norm's sum, a cached value, or one that leaves a loop.
  bool isSummary(BufferId id) const {
    return allowedBy(Checkpoint::Amax)[id] || roleOf(id) == Role::UsedAmax;
  }
  /// Returns the buffers that a policy saves if backward reads them.
  const BufferSet &allowedBy(Checkpoint policy) const {
    return allowed.at(static_cast<std::size_t>(policy));
  }

  const Plan &plan;
  /// In the order of the plan, without the parts that a rewrite has switched off. An access to a
  /// chunk counts as one to its whole.
  std::vector<Part> parts;
  std::vector<Write> writes;
  /// The number of writes of each step, those that are switched off included.
  std::vector<std::uint32_t> writeCounts;
  /// A buffer has several writes if it is written in pieces, or with a guess and then again.
  std::vector<std::vector<std::uint32_t>> forwardWritesOf;
  /// The buffers that depend on no argument and no token count.
  BufferSet weightOnly;
  /// The buffers that a loop over chunks hands on. Only the whole loop could recompute one, so
  /// every policy saves those that backward reads.
  BufferSet leavesLoop;
  /// The buffers that the layer caches. It is empty except under `CastPolicy::Cache`.
  BufferSet cached;

private:
  void addStep(std::uint32_t index);
  void findLeaving(const Step &step, const ChunkLoop &loop);
  void findWeightOnly();
  void findCached();
  void findAllowed(bool savesWeightCasts);

  std::vector<BufferId> recomputedSources;
  std::array<BufferSet, 4> allowed;
};

} // namespace f8c::runtime
