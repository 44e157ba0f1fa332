#pragma once

#include "lib/plan/Gemm.h"
#include "runtime/schedule/Flow.h"

#include <functional>

namespace f8c::runtime {

/// The size of a GEMM's workspace on some device.
using WorkspaceRule = std::function<std::size_t(const GemmShape &)>;

/// The sizes that memory is laid out for.
struct Extents {
  bool operator==(const Extents &) const = default;

  Dims dims;
  /// The sizes that were reserved. Everything then gets room for those too, so that no address
  /// depends on a call's own sizes.
  std::optional<Dims> capacity = {};
};

/// In multiples of the alignment.
struct Sizes {
  /// Unless `isTraining`, no backward GEMM is planned.
  Sizes(const Flow &flow, const Extents &extents, const WorkspaceRule &rule,
        bool isTraining = true);

  std::vector<std::size_t> ofBuffers, ofWorkspaces;
};

} // namespace f8c::runtime
