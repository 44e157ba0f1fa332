#pragma once

#include "runtime/fsdp/ShardedWeight.h"

namespace f8c::runtime {

class ShardedPlan;

/// The plan that takes a layer's shards to the whole operands that one call reads. It casts this
/// rank's rows with the model's own kernels, all-gathers them, and copies them into the layouts
/// that the GEMMs take.
///
/// Take a weight of 256 rows on 2 ranks, under tensor scaling. Each rank casts its 128 rows with
/// the amax of all 256, which `planWeightAmaxes` has all-reduced. One all-gather of float8 puts the
/// two halves one behind the other, and that is the forward GEMM's operand. The backward GEMM takes
/// the transpose, which a kernel makes from the gathered bytes. Every rank has computed the same
/// scale, so no scale travels. With row or block scales, a second all-gather carries those.
struct GatherPlan {
  /// Gathers the weight casts, and the parameters without casts, that are in `wanted`.
  GatherPlan(const ShardedPlan &sharded, const BufferSet &wanted);

  /// Its inputs are the histories, `ShardedPlan::shards` and `ShardedPlan::amaxes`.
  Plan plan;
  /// The inputs of `ShardedPlan::local` that the plan makes, under the same numbers.
  std::vector<BufferId> outputs;
  /// `gathered` holds the outputs until the call ends. `transit` holds the temporaries until the
  /// gather ends.
  BufferId gathered, transit;
  std::size_t gatheredBytes = 0, transitBytes = 0;
};

} // namespace f8c::runtime
