#pragma once

/// The rewrite that parts the casts of weights from the rest of a plan, so that they can be made at
/// another time, or from a shard, and be passed in.

#include "lib/plan/Plan.h"

namespace f8c {

/// Returns, for each parameter, its weight casts, their scales, and the temporaries that lead to
/// them.
///
/// The list is empty if these cannot be made apart from the rest of the plan: if their kernels read
/// anything but the parameter and scaling state, or other steps read the parameter or those
/// temporaries.
std::vector<std::vector<BufferId>> findCastBuffers(const Plan &plan);

/// The float8 operands that a linear layer makes of its weight. A frozen input needs no `backward`.
struct CastPair {
  const WeightCast *forward = nullptr, *backward = nullptr;
};

/// Returns the casts of the parameter at `index`, or nothing unless it has one float8 cast for the
/// forward GEMMs, at most one for backward's, and `findCastBuffers` can part them from the plan.
std::optional<CastPair> findCastPair(const Plan &plan, std::size_t index);

/// Returns a hash of all that two plans must agree on for one to read the other's cast.
std::uint64_t hashFormat(const Plan &plan, const WeightCast &cast);

/// Two plans that together do the work of one. They share its buffer numbers, and name each cast
/// after its parameter, as in "w.cast0", "w.cast0.transposed" and "w.cast0.scales".
struct SplitPlan {
  /// Reads the parameters, and has their casts as outputs, all in its forward phase.
  Plan casts;
  /// Has the casts as inputs, and does not read those parameters.
  Plan rest;
};

/// Splits off the dispatches that write `castBuffers`, which come from `findCastBuffers`. The
/// results are bit-identical.
SplitPlan splitWeightCasts(const Plan &plan, const std::vector<BufferId> &castBuffers);

/// Switches a part of a dispatch off, by giving it `null` for every operand.
void switchOff(StepPart &part, BufferId null);

} // namespace f8c
