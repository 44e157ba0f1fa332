#pragma once

/// The schedules that are worth choosing from. No budget enters the search, so one result serves
/// all budgets, and a larger one can only be given a cheaper schedule.

#include "runtime/schedule/Costs.h"
#include "runtime/schedule/Schedule.h"

#include <memory>

namespace f8c::runtime {

/// What `orderTraining` takes.
struct Keeping {
  BufferSet values;
  bool joins = true;
};
/// Null for inference.
using Keep = std::shared_ptr<const Keeping>;

/// A schedule in brief.
struct Candidate {
  Candidate() = default;
  Candidate(const Schedule &schedule, const Costs &costs, bool joins = true)
      : keep(std::make_shared<Keeping>(Keeping{schedule.kept, joins})), bytes(schedule.bytes),
        total(costs.totalOf(schedule)) {}

  Keep keep;
  Footprint bytes;
  Costs::Total total;
};

/// Those that keep nothing but what `policy` allows, and that no other one beats in both memory and
/// work. The first is the policy's own. The same sizes always give the same ones.
std::vector<Candidate> findCandidates(const Flow &flow, const Sizes &sizes, const Costs &costs,
                                      Checkpoint policy);

} // namespace f8c::runtime
