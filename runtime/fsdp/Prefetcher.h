#pragma once

#include "runtime/fsdp/ShardedLayer.h"

namespace f8c::runtime {

/// Gives each call its whole weights, and meanwhile gathers those of the call that followed it last
/// time. Its choices depend only on the order of the calls, and so are the same on every rank.
class Prefetcher {
public:
  explicit Prefetcher(ShardedGroup &group) : group(group) {}

  /// Lays out the memory for the current layers.
  void plan(bool hasBudget, MemoryNeeds &needs);
  /// Notes that the parameters or histories may have changed, so that nothing gathered is reused.
  void outdate();
  /// Notes that the gradients are ready, so an optimizer may run before the next forward pass.
  void expectUpdate() { expectsUpdate = true; }
  /// Forgets the order of the calls, once the layers or their policies have changed.
  void forgetOrder();
  /// Whether any shard has been read since the last `outdate`.
  bool isReading() const { return isMeasured; }

  /// Supplies a call with its weights, and makes `stream` wait for them.
  void begin(const GatherRequest &request, Invocation &call, Stream stream);

private:
  /// Whether the caller may have changed the shards since they were measured, without saying so.
  bool mayHaveChanged(const GatherRequest &request) const;
  /// Computes the amaxes of every layer's shards, which a training step's first call does.
  void measure();
  /// Returns a frame with the inputs that all of a layer's plans have.
  Frame frameFor(const ShardedLayer &layer, const Plan &plan) const;
  /// Returns the block with a call's weights, and starts their gather if need be.
  GatherBlock &fetch(const GatherRequest &request);
  /// A call that comes for the second time starts a new round, such as the next micro-batch.
  bool startsRound(const GatherRequest &request) const;
  void learnOrder(const GatherRequest &request);

  ShardedGroup &group;
  std::shared_ptr<const Plan> weightAmaxes;
  CollectiveMemory amaxes, transit;
  /// Since the last `outdate`: were the shards measured, has a training call run, and were the
  /// gradients finished?
  bool isMeasured = false, hasTrained = false, expectsUpdate = false;
  std::array<GatherBlock, 2> ring;
  /// The position in `ring` of the last call's block.
  std::size_t current = 0;
  GatherRequest last;
  std::uint64_t round = 1;
};

} // namespace f8c::runtime
