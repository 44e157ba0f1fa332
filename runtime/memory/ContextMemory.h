#pragma once

/// The memory of all layers of a context: tapes, reservations, cached weight casts, and the budget.
///
/// `ContextMemory` holds what the layers share, and each layer has a `LayerMemory`. A forward call
/// takes a tape from a pool, and then scratch memory. Under a budget, it first asks the
/// `MemoryPlanner` what it may save.
///
/// Every byte comes from one `BudgetedAllocator`, so no mistake in planning can pass the budget.
/// Nothing here is thread-safe; the context's lock guards it.

#include "f8c/Context.h"
#include "runtime/alloc/StreamFences.h"
#include "runtime/memory/MemoryPlanner.h"
#include "runtime/memory/WeightCastCache.h"

namespace f8c::runtime {

/// The memory of a `Graph`. A replay may come at any time and on any stream, so no other call
/// shares it.
struct GraphMemory {
  explicit GraphMemory(const std::shared_ptr<BudgetedAllocator> &allocator) : pools(allocator) {}

  Pools pools;
  Retained retained;
  /// The layer and the save set of each forward call in the last run. The capture repeats them.
  std::vector<std::pair<std::uint64_t, SaveSet>> saveSets;
  /// The caller's tensors that the captured calls write, each with its buffer in a layer's plan.
  std::vector<std::pair<TensorView, const Buffer *>> writes;
};

/// A `Graph` whose step function is being called.
struct RunningGraph {
  Stream stream;
  bool isCaptured;
  GraphMemory &memory;
  std::size_t forwardCalls = 0;
};

/// The memory that one call holds while it is put on its stream.
struct CallMemory {
  Pool::Lease staging, scratch;
};

class ContextMemory {
public:
  ContextMemory(const Device &device, const ContextOptions &given);

  /// Describes a call on `stream`. Throws if it would escape the graph that is being captured.
  Submission submissionOn(Stream stream, std::uint64_t layer = 0);
  /// Returns the pools of the running graph, of the running report, or else the plain ones.
  Pools &pools();
  /// Takes the memory for a bound call.
  CallMemory takeFor(const Invocation &call, const Submission &submission);

  /// Brings all reservations in line with the layers' requests and policies, and with the budget.
  /// `renewed` is a layer that has just made a request, which its captured tapes no longer serve.
  ///
  /// It throws before any change if nothing fits the budget. If the device runs out of memory, the
  /// old reservations still hold, except under a budget, which has no room for both.
  void replanReservations(LayerMemory *renewed);

  const bool keepsCasts;
  MemoryOptions options;
  const std::shared_ptr<BudgetedAllocator> allocator;
  MemoryPlanner planner{*this};
  StreamFences fences;
  Pools plainPools{allocator};
  ChangeCounters counters;
  RunningGraph *runningGraph = nullptr;
  /// Set during a numerics report, whose memory is outside the budget.
  Pools *reportPools = nullptr;

private:
  Backend &backend;
};

} // namespace f8c::runtime
