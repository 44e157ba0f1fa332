#pragma once

#include "f8c/Layer.h"
#include "runtime/Executor.h"
#include "runtime/hal/Transport.h"
#include "runtime/memory/LayerMemory.h"

namespace f8c::runtime {

struct ShardedLayer;

/// Memory that collectives work on. It only grows.
struct CollectiveMemory {
  std::byte *at(std::size_t offset) const {
    return static_cast<std::byte *>(memory.get()) + offset;
  }

  Memory memory;
  std::size_t bytes = 0;
  /// Of the last collectives that used it.
  Transport::Ticket ticket = 0;
};

/// Each with the bytes that it is to have.
using Needs = std::vector<std::pair<CollectiveMemory *, std::size_t>>;

/// A layer's call, as far as its weights go.
struct Visit {
  enum class Kind : std::uint8_t { Forward, Inference, Rebuild, Backward };

  ShardedLayer *layer = nullptr;
  Kind kind = Kind::Forward;
  const Gather *gather = nullptr;
};

struct GatherBlock : CollectiveMemory {
  /// What it holds or is being filled with, if that is still to be used.
  Visit contents = {};
};

/// What a context's sharding knows of one layer, which owns this.
struct ShardedLayer {
  ShardedPlan &plan() const { return *executor.sharded; }

  const std::string &name;
  Executor &executor;
  const LayerMemory &memory;
  /// In the order of the plan's weights.
  const std::vector<Parameter> &parameters;
  /// Of each history and record.
  std::vector<void *> addresses;
  /// What is to follow its collectives is left out once this has gone.
  std::shared_ptr<void> life = std::make_shared<char>();

  /// Where its amaxes start among those of all layers.
  std::size_t firstSlot = 0;
  bool hasRecorded = false;
  /// For each kind of call: what came after it last time, and the round in which that was.
  std::array<Visit, 4> successors = {};
  std::array<std::uint64_t, 4> rounds = {};

  /// Its own, if the options keep them.
  GatherBlock weights = {};
  CollectiveMemory gradients = {};
  /// For each of the plan's reduces, where the sums that are not yet reduced will go.
  std::vector<Gradient> pending = {};
  /// The shards that its backward calls have promised a gradient since `finishGradients`.
  std::vector<TensorView> owed = {};
};

} // namespace f8c::runtime
