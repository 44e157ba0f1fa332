#pragma once

#include "runtime/Call.h"
#include "runtime/ScalingState.h"

namespace f8c::runtime {

/// The buffers through which a plan's kernels reach one cast's history.
struct CastState {
  /// Unless `records`, the call leaves the history as it is.
  void supply(Call &call, History &history, bool records) const;

  BufferId past;
  std::optional<BufferId> record;
};

std::vector<CastState> findCastStates(const format::PlanT &plan);

/// The histories of one plan's casts, which stay in a `ScalingState` while this lives.
class Histories {
public:
  Histories() = default;
  /// Each is called `<layer>/<its name in the plan>`.
  Histories(ScalingState &state, const format::PlanT &plan, const std::string &layer);

  /// Unless `records`, the call leaves the state as it is.
  void supply(Call &call, bool records) const;

private:
  std::vector<std::pair<CastState, ScalingState::Entry>> casts;
};

} // namespace f8c::runtime
