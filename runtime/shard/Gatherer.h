#pragma once

#include "runtime/hal/JobKernels.h"
#include "runtime/shard/ShardedLayer.h"

namespace f8c::runtime {

/// What the parts of a context's sharding work with.
struct ShardingTools {
  /// Two blocks let one layer's collectives run beside another's work.
  std::size_t blocksInFlight() const { return std::min<std::size_t>(layers.size(), 2); }

  const ShardingOptions options;
  Backend &backend;
  Transport &transport;
  const JobKernels *const kernels;
  /// In the order in which they were made.
  std::vector<ShardedLayer *> layers = {};
};

/// Gives each call its whole weights, and meanwhile gathers those of the call that it expects next.
/// What it does depends on the order of the calls alone, and so is the same on every rank.
class Gatherer {
public:
  explicit Gatherer(ShardingTools &tools) : tools(tools) {}

  /// Lays out the memory for the layers that there are.
  void plan(bool hasBudget, Needs &needs);
  /// The parameters or histories may have changed, so all amaxes and gathers are made anew.
  void outdate();
  /// The gradients are ready, so an optimizer may run before the next forward or inference call.
  void expectUpdate() { expectsUpdate = true; }
  /// Once the layers or their policies have changed.
  void forgetOrder();
  /// Whether any shard has been read since the last `outdate`.
  bool isReading() const { return isMeasured; }

  /// Supplies `call`, whose work then goes on `stream`.
  void begin(const Visit &visit, Call &call, Stream stream);

private:
  /// Whether the caller may have changed the shards since they were measured, without saying so.
  bool mayHaveChanged(const Visit &visit) const;
  void measure();
  void record(ShardedLayer &layer, Stream stream);
  GatherBlock &fetch(const Visit &visit);
  void fill(GatherBlock &block, const Visit &visit);
  void run(const Gather::Step &step, const ShardedLayer &layer, const GatherBlock &block);
  void stage(const Gather::Step &step, const Gather::Stage &work, const ShardedLayer &layer);
  std::byte *addressOf(const Gather::Place &place, const ShardedLayer &layer,
                       const GatherBlock &block) const;
  /// A call that comes for the second time starts a new round, such as the next micro-batch.
  bool startsRound(const Visit &visit) const;
  void learnOrder(const Visit &visit);

  ShardingTools &tools;
  CollectiveMemory amaxes, transit;
  std::size_t slotCount = 0;
  /// Since the last `outdate`: were the shards measured, has a training call run, and were the
  /// gradients finished?
  bool isMeasured = false, hasTrained = false, expectsUpdate = false;
  std::array<GatherBlock, 2> ring;
  /// The block of the last call.
  std::size_t current = 0;

  Visit last;
  std::uint64_t round = 1;

  /// Kept for their host memory.
  std::vector<MeasureJob> jobs;
  std::vector<Collective> collectives;
  std::vector<void *> staged, refs;
};

} // namespace f8c::runtime
