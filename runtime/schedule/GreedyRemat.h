#pragma once

#include "runtime/schedule/CostModel.h"
#include "runtime/schedule/Sizes.h"

namespace f8c::runtime {

/// One move on the way from saving all that is allowed to saving no matrix.
struct Drop {
  BufferId dropped;
  /// The far smaller values that are saved from then on, to recompute it from.
  std::vector<BufferId> saved;
};

/// Drops one saved value after another, starting from `remat`. Each move takes the value whose
/// recomputation adds the least work for the bytes that it frees. The estimate is local, and no
/// schedule is laid out for it.
std::vector<Drop> dropGreedily(const DependencyGraph &graph, const Sizes &sizes,
                               const CostModel &costs, const BufferSet &allowed,
                               const RematPlan &remat);

} // namespace f8c::runtime
