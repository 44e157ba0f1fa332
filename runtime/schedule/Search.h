#pragma once

/// The search for one layer's Pareto-optimal schedules. No budget enters the search, so one result
/// serves all budgets, and a larger budget never gets a costlier schedule.

#include "runtime/schedule/CostModel.h"
#include "runtime/schedule/Schedule.h"

#include <memory>

namespace f8c::runtime {

/// The values that a tape may save, and the `joins` flag of `planTraining`.
struct SavedValues {
  BufferSet values;
  bool joins = true;
};
/// Save sets are compared by address, which makes a cached schedule cheap to find. Null stands for
/// inference.
using SaveSet = std::shared_ptr<const SavedValues>;

/// A schedule's save set, memory and cost, without its steps.
struct Candidate {
  Candidate() = default;
  Candidate(const Schedule &schedule, const CostModel &costs, bool joins = true)
      : saved(std::make_shared<SavedValues>(SavedValues{schedule.saved, joins})),
        bytes(schedule.bytes), total(costs.totalOf(schedule)) {}

  SaveSet saved;
  Footprint bytes;
  CostModel::Total total;
};

/// Returns the candidates that save only what `policy` allows, and that no other one beats in both
/// memory and work. The first is the policy's own schedule.
std::vector<Candidate> findCandidates(const DependencyGraph &graph, const Sizes &sizes,
                                      const CostModel &costs, Checkpoint policy);

} // namespace f8c::runtime
