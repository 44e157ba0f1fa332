#pragma once

/// Fully sharded data parallelism: each rank has a shard of every parameter and of its gradient.
///
/// `ShardedPlan` rewrites a model's plan when it is loaded. A weight then reaches its GEMM in three
/// plans. `planWeightAmaxes` computes the amax of every shard and all-reduces those, once in a
/// training step. A `GatherPlan` casts this rank's rows and all-gathers the float8.
/// `ShardedPlan::local`, which is the model without those casts, takes the gathered operands as
/// inputs. The `Prefetcher` runs the first two ahead of each call, and the `GradientReducer`
/// reduce-scatters after it.
///
/// Every rank must start the same collectives in the same order. So no choice here may depend on
/// anything that can differ between ranks, such as a token count or a budget's schedule.

#include "runtime/fsdp/GradientReducer.h"
#include "runtime/fsdp/Prefetcher.h"
#include "runtime/memory/ContextMemory.h"
#include "runtime/scaling/ScalingStore.h"

namespace f8c::runtime {

/// One context's part in a group of ranks.
class Sharding {
public:
  Sharding(const Device &device, const Group &ranks, const ShardingOptions &options,
           ContextMemory &memory, const ScalingStore &scaling);

  /// Returns what a context allocates for sharding if its only layer has this plan.
  static std::size_t bytesFor(ShardedPlan &plan, Checkpoint policy, bool hasBudget);

  const ShardingOptions &options() const { return group.options; }
  Communicator &communicator() const { return group.communicator; }

  /// Notes a change of layers. The ranks compare theirs at the next call, and gather anew.
  void invalidate();
  /// Takes the memory for the current layers, policies and options, which a budget then plans
  /// around. It also calls `invalidate`.
  void allocate();
  /// After `invalidate`, allocates and checks that all ranks have the same layers and policies.
  /// This must come before any other collective.
  void agreeOnLayers();
  /// Makes `stream` wait for all that reads the shards and histories, and drops what was gathered.
  void forgetWeights(Stream stream);
  void finishGradients(Stream stream);
  void checkGradientsAreFinished() const;
  /// Gives an f32 on the device, which holds the bits of an amax, the largest of all ranks.
  void allReduceAmax(const TensorView &amax, Stream stream);
  /// Fills `all` with every rank's part of a norm, in rank order. After a failure they are flagged.
  void gatherNormParts(NormPart *all, const NormPart *own, Stream stream);
  /// Gives each history's record the largest of all ranks, and calls `forgetWeights`.
  void endStep(Stream stream);

  /// The source of one layer's weights. It belongs to the group for as long as it lives.
  class Weights : public WeightSource {
  public:
    Weights(Sharding &sharding, ShardedLayer given);
    /// Delivers the layer's gradients, and waits for the collectives that use its memory.
    ~Weights() override;

    void rebind(std::size_t index, const TensorView &value) override;
    void admit() override { sharding.agreeOnLayers(); }
    void prepare(LayerCall &call) override;
    void start(LayerCall &call) override;
    void finish(LayerCall &call) override;

  private:
    Sharding &sharding;
    ShardedLayer layer;
  };

private:
  void provide(const MemoryNeeds &needs);

  /// Keeps the communicator alive.
  const Group ranks;
  ShardedGroup group;
  Prefetcher prefetcher{group};
  GradientReducer reducer{group};
  ContextMemory &memory;
  const ScalingStore &scaling;
  bool isAgreed = false;
  std::shared_ptr<const Plan> recordExchange;
  /// The two buffers of that plan, one behind the other.
  CollectiveMemory records;
};

} // namespace f8c::runtime
