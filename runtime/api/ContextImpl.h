#pragma once

/// The public classes, each a thin driver over the other folders, none of which knows of a context.
///
/// `Function` is an `Executable` and nothing more. `Layer` adds tapes, and a source of weights. All
/// that a context shares is guarded by its one `ContextMutex`. A call holds that while it takes its
/// memory and while it gives that back, and not while it puts its work on the device.

#include "f8c/Context.h"
#include "runtime/alias/GradientTracker.h"
#include "runtime/api/ContextMutex.h"
#include "runtime/exec/Executable.h"
#include "runtime/fsdp/Sharding.h"
#include "runtime/report/NumericsObserver.h"

#include <set>

namespace f8c {
namespace runtime {

/// One plan of a module, as all layers of a context run it.
struct LoadedModule {
  LoadedModule(const Device &device, const Module &module, const ExecutableOptions &options)
      : executable(device, module, options) {}

  /// Null on one device.
  std::unique_ptr<ShardedPlan> sharded;
  Executable executable;
};

/// A numerics report that is being made, with the memory that goes when it is finished.
struct RunningReport {
  explicit RunningReport(std::shared_ptr<BudgetedAllocator> own) : allocator(std::move(own)) {}

  Findings findings;
  const std::shared_ptr<BudgetedAllocator> allocator;
  Pools pools{allocator};
  /// What each layer has loaded for the report.
  std::vector<std::shared_ptr<void>> loaded;
};

} // namespace runtime

/// Layers, tapes and graphs keep their context's state alive.
class Context::Impl {
public:
  Impl(const Device &device, const ContextOptions &options)
      : device(device), callersAllocator(options.allocator), memory(device, options),
        scaling(backendOf(device), *memory.allocator) {}

  // Every method needs the lock.

  /// Whether a call must exclude other threads until it ends. A budget counts on one scratch memory
  /// at a time, a report has one list of findings, and ranks must order their collectives alike.
  bool callsTakeTurns() const { return memory.options.budget || report || sharding; }
  /// Loads the builtin kernels that loss scaling and sharding need.
  void loadBuiltins(Stream stream);
  /// Loads each module once, however many layers use it.
  std::shared_ptr<runtime::LoadedModule> load(const Module &module, bool forReports);
  /// Describes a call on `stream`. Throws if that is being captured, and the call cannot be.
  runtime::Submission submissionOn(Stream stream, std::uint64_t layer = 0);
  /// Notes `count` changes of the histories. After any, the live tapes are unusable.
  void advanceStep(std::uint64_t count = 1);
  /// Changes a memory option, a policy or a request, and replans all reservations. Rolls the change
  /// back if they no longer fit. `renewed` is a layer whose request this is.
  template <typename T>
  void changeMemory(T &setting, T value, runtime::LayerMemory *renewed = nullptr) {
    std::swap(setting, value);
    try {
      replan(renewed);
    } catch (const Error &) {
      setting = std::move(value);
      memory.planner.forget();
      throw;
    }
  }

  runtime::ContextMutex mutex;
  const Device device;
  const Allocator callersAllocator;
  runtime::ContextMemory memory;
  runtime::ScalingStore scaling;
  /// Null on one device.
  std::unique_ptr<runtime::Sharding> sharding;
  runtime::GradientTracker gradients;
  /// The partial sums of the gradients' norm; null until one is asked for. No budget counts them,
  /// so that the smallest budget that a first step reports also fits the later ones.
  runtime::DeviceMemory normMemory;
  std::unique_ptr<runtime::RunningReport> report;
  std::set<std::string> layerNames;
  std::uint64_t loads = 0;

private:
  void replan(runtime::LayerMemory *renewed);

  bool hasBuiltins = false;
  std::map<std::pair<const Artifact *, bool>, std::weak_ptr<runtime::LoadedModule>> modules;
};

} // namespace f8c
