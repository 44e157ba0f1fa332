#pragma once

#include "runtime/Executor.h"
#include "runtime/Inspector.h"
#include "runtime/ScalingState.h"
#include "runtime/memory/Budget.h"
#include "runtime/shard/Sharding.h"

#include <set>

namespace f8c::runtime {

/// The memory of a `Graph`. A replay may come at any time and on any stream, so no other call
/// shares it.
struct GraphMemory {
  explicit GraphMemory(const std::shared_ptr<Ledger> &ledger) : pools(ledger) {}

  Pools pools;
  Retained retained;
  /// What each forward call of the last run kept, with its layer. The capture keeps the same.
  std::vector<std::pair<std::uint64_t, Keep>> keeps;
};

/// A `Graph` whose step is being called.
struct RunningGraph {
  Stream stream;
  bool isCaptured;
  GraphMemory &memory;
  std::size_t forwardCalls = 0;
};

/// A numerics report that is being made, with the memory that goes when it is finished.
struct RunningReport {
  explicit RunningReport(const Device &device)
      : ledger(std::make_shared<Ledger>(device, noLimit)) {}

  Findings findings;
  static constexpr std::optional<std::size_t> noLimit = {};
  const std::shared_ptr<Ledger> ledger;
  Pools pools{ledger};
  /// What each layer has loaded for it.
  std::vector<std::shared_ptr<void>> loaded;
};

/// What a `Context` holds. Its layers, tapes and graphs keep it alive.
class SharedState {
public:
  explicit SharedState(const Device &device) : device(device) {}

  /// Loads each module once, however many layers use it.
  std::shared_ptr<Executor> executorFor(const Module &module, const format::ArtifactT &artifact);
  /// Of a call on `stream`. Throws if the call would escape the graph that is being captured.
  Use useOf(Stream stream, std::uint64_t layer = 0) const;
  Pools &pools();

  const Device device;
  MemoryOptions memory;
  const std::shared_ptr<Ledger> ledger = std::make_shared<Ledger>(device, memory.budget);
  Budget budget{*this};
  Pools plainPools{ledger};
  ScalingState scaling{device.backend(), *ledger};
  /// Null on one device.
  std::unique_ptr<Sharding> sharding;
  std::set<std::string> layerNames;
  /// Counts the changes of the histories, each of which ends the tapes made before it.
  std::uint64_t step = 0;
  /// Counts the layers made, destroyed, rebound and reserved, and the changes of memory options,
  /// each of which outdates a `Graph`.
  std::uint64_t revision = 0;
  RunningGraph *graph = nullptr;
  std::unique_ptr<RunningReport> report;

private:
  std::map<const format::ArtifactT *, std::weak_ptr<Executor>> executors;
};

} // namespace f8c::runtime
