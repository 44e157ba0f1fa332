#pragma once

#include "runtime/fsdp/ShardedPlan.h"
#include "runtime/memory/WeightSource.h"
#include "runtime/scaling/ScalingStore.h"

namespace f8c::runtime {

struct ShardedLayer;

/// Memory that collectives work on. It only grows.
struct CollectiveMemory {
  std::byte *at(std::size_t offset) const {
    return static_cast<std::byte *>(memory.get()) + offset;
  }

  DeviceMemory memory;
  std::size_t bytes = 0;
  /// The ticket of the last collectives that used the memory.
  Communicator::Ticket ticket = 0;
};

/// Blocks of memory, each with the size that it is to have.
using MemoryNeeds = std::vector<std::pair<CollectiveMemory *, std::size_t>>;

/// A call of a layer, as far as its weights go.
struct GatherRequest {
  ShardedLayer *layer = nullptr;
  PassKind kind = PassKind::Forward;
  const GatherPlan *gather = nullptr;
};

/// Memory for the outputs of one gather.
struct GatherBlock : CollectiveMemory {
  /// The call that the block holds the weights for, or is being filled for, if that is yet to come.
  GatherRequest contents = {};
};

/// What the prefetcher and the gradient reducer know of one layer.
struct ShardedLayer {
  const std::string &name;
  ShardedPlan &plan;
  Program &program;
  const LayerMemory &memory;
  /// Both are in the order of the plan.
  const std::vector<Parameter> &parameters;
  const std::vector<ScalingStore::Entry> &histories;
  /// Expires with the layer, so that steps which are to follow its collectives are left out.
  std::shared_ptr<void> life = std::make_shared<char>();

  /// The position of the layer's first amax slot among those of all layers.
  std::size_t firstSlot = 0;
  /// Whether the weights' amaxes of this training step have been recorded.
  bool hasRecorded = false;
  /// For each kind of pass: the call that came after it last time, and the round in which that was.
  std::array<GatherRequest, 4> successors = {};
  std::array<std::uint64_t, 4> rounds = {};

  /// The layer's own memory, under `ShardingOptions::keepWeights` and `wholeGradients`.
  GatherBlock weights = {};
  CollectiveMemory gradients = {};
  /// For each gradient path, the shard that its sums will go to, if they are not yet reduced.
  std::vector<Gradient> pending = std::vector<Gradient>(plan.gradientPaths.size());
  /// The shards that backward calls have promised a gradient since `finishGradients`.
  std::vector<TensorView> owed = {};
};

/// What the prefetcher and the gradient reducer share.
struct ShardedGroup {
  /// Two blocks let one layer's collectives run beside another layer's work.
  std::size_t blocksInFlight() const { return std::min<std::size_t>(layers.size(), 2); }
  /// Returns a runner for the stream of the collectives.
  StepRunner runner() const { return {backend, communicator.stream(), &communicator}; }

  const ShardingOptions options;
  Backend &backend;
  Communicator &communicator;
  /// In the order in which they were made.
  std::vector<ShardedLayer *> layers = {};
};

} // namespace f8c::runtime
