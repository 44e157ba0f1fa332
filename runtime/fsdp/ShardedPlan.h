#pragma once

#include "f8c/Sharding.h"
#include "runtime/fsdp/GatherPlan.h"
#include "runtime/schedule/DependencyGraph.h"

#include <map>
#include <span>

namespace f8c::runtime {

/// The rewrite of a model's plan into the plans that one rank runs. They all use the model's own
/// kernels, so one artifact serves any number of ranks.
///
/// The ranks all-reduce some amaxes of the weights. Each has a *slot*, which is its position in a
/// vector of f32. That vector is the buffer `amaxes` in every plan here but `local`.
class ShardedPlan {
public:
  ShardedPlan(const Plan &whole, int rank, int size, const ShardingOptions &options);

  /// What a call gathers must not depend on anything that may differ between ranks, such as a token
  /// count. A budget chooses what to recompute by that count, so under one, backward gathers all.
  const GatherPlan &forwardGather();
  const GatherPlan &backwardGather(Checkpoint policy, bool hasBudget);
  /// Returns the gather of the weight casts, and the parameters without casts, in `wanted`.
  const GatherPlan &gatherOf(const BufferSet &wanted);
  /// Returns the most `gatheredBytes` and `transitBytes` of those two, and of every earlier gather,
  /// which a live tape may still use.
  std::pair<std::size_t, std::size_t> largestGather(Checkpoint policy, bool hasBudget);

  /// Returns a line on each parameter, for the ranks to compare.
  std::string describe() const;
  std::vector<WideGather> wideGathers() const;
  std::size_t countDelayedCasts() const;
  /// A tape saves no matrix that is made from a gathered weight, unless the layer keeps those.
  static CastPolicy castPolicyFor(const ShardingOptions &options) {
    return options.keepWeights ? CastPolicy::Save : CastPolicy::Recompute;
  }

  const ShardingOptions options;
  std::vector<ShardedWeight> weights;

  /// What a call runs. Its weight casts are inputs, its parameters have the shapes of the shards,
  /// and it writes whole gradients.
  Plan local;
  /// The dispatches that `local` lacks, which `GatherPlan` runs on shards.
  Plan casts;
  /// A plan with the buffers of `casts` and no steps, from which the other plans start.
  Plan blank;
  BufferId amaxes;
  /// For each weight, the caller's shard.
  std::vector<BufferId> shards;

  /// The first slot of each amax buffer of `casts`, and the number of all slots.
  std::map<BufferId, std::size_t> slots;
  std::size_t slotCount = 0;
  /// Some rows of a shard, whose amaxes start at `slot`.
  struct Measure {
    std::size_t weight;
    std::int64_t firstRow, rows, blockColumns;
    std::size_t slot;
  };
  std::vector<Measure> measures;
  /// Copies the all-reduced amaxes to the records of the weights' histories. The casts do not
  /// record them, because a prefetch may run ahead of a call that does not train.
  Plan recordAmaxes;

  /// The buffers that one parameter's gradient passes through.
  struct GradientPath {
    std::size_t weight;
    /// What `local` writes, and its offset in `gradients`.
    BufferId written;
    std::size_t writtenAt = 0;
    /// The output of the gradient's step in `sumGradients`, if it is not written in the type that
    /// is reduced.
    std::optional<BufferId> sums = {};
    /// The output of the reduce-scatter, and the caller's shard of the gradient.
    BufferId reduced = 0, shard = 0;
  };
  std::vector<GradientPath> gradientPaths;
  /// The memory of every buffer on those paths, except the caller's shards.
  BufferId gradients;
  std::size_t gradientBytes = 0;
  /// `sumGradients` runs after each backward call, and `reduceGradients` unless that is put off.
  Plan sumGradients, reduceGradients;

private:
  std::size_t addSlots(std::int64_t count);
  void addMeasures(std::size_t index, const Plan &whole);
  void planRecords();
  void planGradients();

  std::map<BufferSet, GatherPlan> gathers;
  const GatherPlan *forward = nullptr;
  /// For each policy, and then for a budget.
  std::array<const GatherPlan *, 5> backward = {};
};

/// Returns the plan that raises amaxes by the layers' shards. Its first buffer has the slots of
/// each layer in turn, and its next ones are the layers' shards.
Plan planShardAmaxes(std::span<const ShardedPlan *const> layers);
/// Returns that plan between a fill of the slots and their all-reduce.
Plan planWeightAmaxes(std::span<const ShardedPlan *const> layers);

/// Returns the plan that gives each of `count` records the largest of all ranks. Its first buffer
/// has a pointer to each history, and its second has room for their records.
Plan planRecordExchange(std::size_t count, int ranks);

} // namespace f8c::runtime
