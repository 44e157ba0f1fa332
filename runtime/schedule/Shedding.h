#pragma once

#include "runtime/schedule/Costs.h"
#include "runtime/schedule/Sizes.h"

namespace f8c::runtime {

/// One step on the way from keeping all that is allowed to keeping no matrix.
struct Shed {
  BufferId dropped;
  /// The far smaller values that are kept from then on, to make it again from.
  std::vector<BufferId> kept;
};

/// Drops one kept value after another, starting from `order`: each time the one that adds the least
/// work for the bytes that it frees. It judges by what lies around a value, and lays nothing out.
std::vector<Shed> shedGreedily(const Flow &flow, const Sizes &sizes, const Costs &costs,
                               const BufferSet &allowed, const Order &order);

} // namespace f8c::runtime
