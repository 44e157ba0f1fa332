#pragma once

#include "runtime/shard/Gatherer.h"

#include <deque>

namespace f8c::runtime {

/// Gives backward room for whole gradients, and takes them to the caller's shards while the next
/// layer works.
class Reducer {
public:
  explicit Reducer(ShardingTools &tools) : tools(tools) {}

  void plan(Needs &needs);
  /// For a layer's destructor: reduces what it has put off, and waits on the host until every
  /// collective has ended. A shard whose gradient cannot be delivered gets NaN.
  void remove(ShardedLayer &layer);

  /// Tells the call which gradients it writes. It throws if it cannot go ahead, and changes
  /// nothing.
  void want(const ShardedLayer &layer, Call &call, const BackwardOptions &options) const;
  /// Before and after the call's work goes on its stream. `targets` says for each parameter whether
  /// its reduced gradient overwrites the shard or is added to it.
  void begin(ShardedLayer &layer, Call &call, Stream stream);
  void end(ShardedLayer &layer, List<Gradient> targets, const BackwardOptions &options);

  /// Reduces what was put off, and makes `stream` wait for every shard.
  void finish(Stream stream);
  bool isFinished() const { return !hasWork; }

private:
  CollectiveMemory &memoryOf(ShardedLayer &layer);
  /// Of the first that is waiting.
  void reduceNext();
  void deliver(const ShardedPlan::Reduce &way, const Gradient &to,
               const CollectiveMemory &memory) const;
  /// Fills the shards that the layer still owes a gradient with NaN.
  void forfeit(ShardedLayer &layer);

  ShardingTools &tools;
  std::array<CollectiveMemory, 2> ring;
  std::size_t current = 0;
  /// The layers with sums to reduce, in the order of backward, on which tied gradients rely.
  std::deque<ShardedLayer *> waiting;
  bool hasWork = false;
  /// Kept for its host memory.
  std::vector<Collective> collectives;
};

} // namespace f8c::runtime
