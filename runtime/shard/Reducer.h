#pragma once

#include "runtime/shard/Gatherer.h"

namespace f8c::runtime {

/// Gives backward room for whole gradients, and takes them to the caller's shards while the next
/// layer works.
class Reducer {
public:
  explicit Reducer(ShardingTools &tools) : tools(tools) {}

  void allocate();

  /// Tells the call which gradients it writes. It throws if it cannot go ahead, and changes
  /// nothing.
  void want(const ShardedLayer &layer, Call &call, const BackwardOptions &options) const;
  /// Before and after the call's work goes on its stream.
  void begin(ShardedLayer &layer, Call &call, Stream stream);
  void end(ShardedLayer &layer, const BackwardOptions &options);

  /// Reduces what was put off, and makes `stream` wait for every shard.
  void finish(Stream stream);
  bool isFinished() const { return !hasWork; }

private:
  CollectiveMemory &memoryOf(ShardedLayer &layer);
  void reduce(ShardedLayer &layer, CollectiveMemory &memory);
  void deliver(const ShardedPlan::Reduce &way, const Gradient &to,
               const CollectiveMemory &memory) const;

  ShardingTools &tools;
  std::array<CollectiveMemory, 2> ring;
  std::size_t current = 0;
  bool hasWork = false;
  /// Kept for its host memory.
  std::vector<Collective> collectives;
};

} // namespace f8c::runtime
