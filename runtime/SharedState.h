#pragma once

#include "runtime/Executor.h"
#include "runtime/ScalingState.h"

#include <set>

namespace f8c::runtime {

/// What a `Context` holds. Its layers and tapes keep it alive.
class SharedState {
public:
  explicit SharedState(const Device &device)
      : device(device), scratch(device.backend()), tapes(device.backend()),
        scaling(device.backend()) {}

  /// Loads each module once, however many layers use it.
  std::shared_ptr<Executor> executorFor(const Module &module);

  const Device device;
  /// Memory for one call, and memory from a forward call to its backward call. They are apart so
  /// that a small tape never pins the large arena.
  Pool scratch, tapes;
  ScalingState scaling;
  std::set<std::string> layerNames;
  /// Counts the changes of the histories, each of which ends the tapes made before it.
  std::uint64_t step = 0;

private:
  std::map<const format::ArtifactT *, std::weak_ptr<Executor>> executors;
};

} // namespace f8c::runtime
