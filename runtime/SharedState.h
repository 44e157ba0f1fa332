#pragma once

#include "runtime/Executor.h"
#include "runtime/Inspector.h"
#include "runtime/ScalingState.h"
#include "runtime/alias/GradientTracker.h"
#include "runtime/memory/Budget.h"
#include "runtime/memory/HeldValues.h"
#include "runtime/memory/StreamFences.h"
#include "runtime/shard/Sharding.h"

#include <mutex>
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
  /// The caller's tensors that the captured calls write, each with its buffer in a layer's plan.
  std::vector<std::pair<TensorView, const format::BufferT *>> writes;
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
  RunningReport(const Device &device, const Allocator &allocator)
      : ledger(std::make_shared<Ledger>(device, noLimit, allocator)) {}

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
  using Lock = std::unique_lock<std::recursive_mutex>;

  explicit SharedState(const Device &device, const ContextOptions &options = {})
      : device(device), allocator(options.allocator), keepsCasts(options.keepCasts) {}

  /// Guards all of this, and all that its layers, tapes and graphs share.
  [[nodiscard]] Lock lock() { return Lock(mutex); }
  /// Under that lock: calls `work`, which touches only what its own call has taken, and lets other
  /// threads in meanwhile if their calls cannot get in its way.
  template <typename Work>
  void letOthersIn(Work work) {
    if (memory.budget || report || sharding)
      return work();
    mutex.unlock();
    const Handle<SharedState *> relock(this, [](SharedState *self) { self->mutex.lock(); });
    work();
  }

  /// Loads each module once, however many layers use it.
  std::shared_ptr<Executor> executorFor(const Module &module, const format::ArtifactT &artifact);
  /// Of a call on `stream`. Throws if the call would escape the graph that is being captured.
  Use useOf(Stream stream, std::uint64_t layer = 0) const;
  Pools &pools();
  /// The first call loads them.
  const JobKernels &jobKernels(Stream stream);
  /// Whether a call is being captured by the caller, so that the host will not see its replays.
  bool isInCallersGraph(const Use &use) const { return use.capture && !graph; }
  /// For a call that makes casts or outdates them.
  void noteCapture(const Use &use) { replaysUnseen |= isInCallersGraph(use); }
  Moment momentOf(const Use &use);
  /// Counts `count` changes of the histories. After any, the tapes that are alive are unusable.
  void advanceStep(std::uint64_t count = 1);

  const Device device;
  const Allocator allocator;
  const bool keepsCasts;
  MemoryOptions memory;
  const std::shared_ptr<Ledger> ledger = std::make_shared<Ledger>(device, memory.budget, allocator);
  Budget budget{*this};
  mutable StreamFences fences{backendOf(device)};
  Pools plainPools{ledger};
  ScalingState scaling{backendOf(device), *ledger};
  std::unique_ptr<const JobKernels> loadedJobKernels;
  /// Null on one device.
  std::unique_ptr<Sharding> sharding;
  std::set<std::string> layerNames;
  GradientTracker gradients;
  std::uint64_t loads = 0;
  /// Counts the changes of the histories, each of which ends the tapes made before it.
  std::uint64_t step = 0;
  /// Counts the layers made, destroyed, rebound and reserved, and the changes of memory options,
  /// each of which outdates a `Graph`.
  std::uint64_t revision = 0;
  /// As in `Moment`.
  std::uint64_t weights = 0;
  /// Once the caller has captured such a call, the host cannot tell which casts are right.
  bool replaysUnseen = false;
  RunningGraph *graph = nullptr;
  std::unique_ptr<RunningReport> report;

private:
  std::recursive_mutex mutex;
  std::map<const format::ArtifactT *, std::weak_ptr<Executor>> executors;
};

/// The first base of whatever keeps a context's state alive, and may go on any thread. Its
/// destructor calls `lockToTheEnd`, which covers that of its members and other bases.
struct SharedOwner {
  explicit SharedOwner(std::shared_ptr<SharedState> shared) : shared(std::move(shared)) {}
  void lockToTheEnd() { lastLock = shared->lock(); }

  const std::shared_ptr<SharedState> shared;

private:
  SharedState::Lock lastLock;
};

} // namespace f8c::runtime
