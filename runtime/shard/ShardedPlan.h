#pragma once

#include "f8c/Sharding.h"
#include "runtime/shard/Gather.h"

#include <map>

namespace f8c::runtime {

/// A plan as one rank of a group runs it. The casts of its weights leave it, to run on the shards
/// before an all-gather, and its parameters' gradients go to a reduce-scatter. It takes the same
/// kernels, so one artifact serves any number of ranks. The original must outlive it.
class ShardedPlan {
public:
  ShardedPlan(const format::TargetT &original, int rank, int size, const ShardingOptions &options);

  /// Some of a shard's rows, whose amaxes start at `slot`.
  struct Measure {
    std::size_t weight;
    std::int64_t firstRow, rows, blockColumns;
    std::size_t slot;
  };
  /// The way of one parameter's gradient, with offsets into the layer's gradient memory.
  struct Reduce {
    std::size_t weight;
    /// What the plan writes: the sums, or if that has another type, something to add to them.
    BufferId written;
    std::size_t writtenAt, sumsAt, shardAt;
  };

  /// What a call gathers depends on nothing that may differ between ranks, such as a token count.
  /// So under a budget, which chooses what to redo by that, backward gathers everything.
  const Gather &forwardGather();
  const Gather &backwardGather(Checkpoint policy, bool hasBudget);
  /// The most that those two, or any earlier ones that a tape may keep, hold and have in transit.
  std::pair<std::size_t, std::size_t> largestGather(Checkpoint policy, bool hasBudget);
  /// For each parameter, a line that ranks can compare.
  std::string describe() const;
  Sharing sharing() const {
    return options.keepWeights ? Sharing::AsPolicySays : Sharing::NoMatrices;
  }
  std::vector<WideGather> wideGathers() const;
  std::size_t countDelayedCasts() const;

  const int size;
  const ShardingOptions options;
  const Flow whole;
  std::vector<Weight> weights;
  /// What a call runs, without code. Its parameters and their gradients have the shards' shapes.
  format::TargetT target;

  /// The amaxes that span ranks, in f32: where each of the plan's starts, and how many there are.
  std::map<BufferId, std::size_t> slots;
  std::size_t slotCount = 0;
  std::vector<Measure> measures;
  /// Each record of a form's cast, and the slot of its amax.
  std::vector<std::pair<BufferId, std::size_t>> records;

  std::vector<Reduce> reduces;
  std::size_t gradientBytes = 0;

private:
  std::size_t addSlots(std::int64_t count);
  void addAmaxes(std::size_t index);
  void removeCasts(const Weight &weight);
  void addGradient(std::size_t index, BufferId id);
  const Gather &gatherOf(const BufferSet &wanted);

  std::map<BufferSet, Gather> gathers;
  const Gather *forward = nullptr;
  /// For each policy, and then for a budget.
  std::array<const Gather *, 5> backward = {};
};

} // namespace f8c::runtime
