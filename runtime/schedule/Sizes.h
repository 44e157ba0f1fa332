#pragma once

#include "lib/plan/GemmRoute.h"
#include "runtime/schedule/DependencyGraph.h"

namespace f8c::runtime {

/// The dimensions that a call's memory is laid out for.
struct CallSize {
  bool operator==(const CallSize &) const = default;

  Dims dims;
  /// The dimensions that were reserved, if any. Every buffer then gets room for these too, so that
  /// no address depends on the call's own dimensions.
  std::optional<Dims> capacity = {};
};

/// The bytes of each buffer, and of each step's workspace, rounded up to the alignment.
struct Sizes {
  /// Unless `isTraining`, no backward GEMM is planned.
  Sizes(const DependencyGraph &graph, const CallSize &size, const GemmRules &rules,
        bool isTraining = true);

  std::vector<std::size_t> ofBuffers, ofWorkspaces;
};

} // namespace f8c::runtime
