#pragma once

#include "runtime/Call.h"
#include "runtime/ScalingState.h"

namespace f8c::runtime {

/// The histories of one plan's casts, which stay in a `ScalingState` while this lives.
class Histories {
public:
  Histories() = default;
  /// Each is called `<layer>/<its name in the plan>`.
  Histories(ScalingState &state, const format::PlanT &plan, const std::string &layer);

  /// Unless `records`, the call leaves the state as it is.
  void supply(Call &call, bool records) const;

private:
  struct Cast {
    BufferId past;
    std::optional<BufferId> record;
    ScalingState::Entry history;
  };

  std::vector<Cast> casts;
};

} // namespace f8c::runtime
