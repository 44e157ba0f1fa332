#pragma once

#include "runtime/fsdp/ShardedLayer.h"

#include <deque>

namespace f8c::runtime {

/// Gives backward calls memory for whole gradients, and reduce-scatters those to the caller's
/// shards while the next layer works.
class GradientReducer {
public:
  explicit GradientReducer(ShardedGroup &group) : group(group) {}

  /// Lays out the memory for the current layers.
  void plan(MemoryNeeds &needs);
  /// Reduces what a layer has put off, and waits on the host until every collective has ended. It
  /// never throws: a shard whose gradient cannot be delivered gets NaN.
  void remove(ShardedLayer &layer);

  /// Asks a backward call for the gradients that are bound. Throws if the call cannot go ahead.
  void want(const ShardedLayer &layer, Invocation &call, const BackwardOptions &options) const;
  /// These two come before and after the call's work goes on its stream. `targets` says for each
  /// parameter whether its reduced gradient overwrites the shard or is added to it.
  void begin(ShardedLayer &layer, Invocation &call, Stream stream);
  void end(ShardedLayer &layer, List<Gradient> targets, const BackwardOptions &options);

  /// Reduces all that was put off, and makes `stream` wait for every shard.
  void finish(Stream stream);
  bool isFinished() const { return !hasWork; }

private:
  CollectiveMemory &memoryOf(ShardedLayer &layer);
  Frame frameFor(ShardedLayer &layer, const Plan &plan);
  /// Starts the reduction of the first layer in `waiting`.
  void reduceNext();
  /// Fills the shards that a layer still owes a gradient with NaN.
  void forfeit(ShardedLayer &layer);

  ShardedGroup &group;
  std::array<CollectiveMemory, 2> ring;
  std::size_t current = 0;
  /// The layers with sums to reduce, in the order of backward, on which tied gradients rely.
  std::deque<ShardedLayer *> waiting;
  bool hasWork = false;
};

} // namespace f8c::runtime
