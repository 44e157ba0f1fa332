#pragma once

#include "runtime/shard/Reducer.h"

namespace f8c::runtime {

class SharedState;

/// A context's part in a group: its layers, what the ranks must agree on, and the end of a step.
class Sharding {
public:
  Sharding(SharedState &shared, const Group &group, const ShardingOptions &options);

  /// What it allocates if its only layer has this plan.
  static std::size_t bytesFor(ShardedPlan &plan, Checkpoint policy, bool hasBudget);

  void add(ShardedLayer &layer);
  /// Delivers its gradients, and waits for the collectives that use its memory.
  void remove(ShardedLayer &layer);
  /// The ranks compare their layers at the next call, and measure and gather anew.
  void unsettle();
  /// Makes `stream` wait for all that reads the shards and histories.
  void forgetWeights(Stream stream);

  /// After a change of layers, policies or memory options. It takes the memory for them, which a
  /// budget then plans around. The ranks compare them at their next call.
  void allocate();
  /// Before any collective of a call.
  void settle();

  void checkGradientsAreFinished() const;
  /// Waits for all that reads the histories, and gives each record the largest of all ranks.
  void endStep(Stream stream);

  const Group group;
  ShardingTools tools;
  Gatherer gatherer{tools};
  Reducer reducer{tools};

private:
  void provide(const Needs &needs);

  SharedState &shared;
  bool isSettled = false;
  /// Pointers to the delayed casts' histories, followed by room for their records.
  CollectiveMemory records;
  std::size_t recordCount = 0;
};

} // namespace f8c::runtime
