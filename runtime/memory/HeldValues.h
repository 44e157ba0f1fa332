#pragma once

#include "runtime/Call.h"
#include "runtime/memory/SharedValues.h"

namespace f8c::runtime {

/// What the host knows of when a call's work runs.
struct Moment {
  std::uint64_t step = 0;
  /// Counts the times that any weight may have changed.
  std::uint64_t weights = 0;
  /// A replay may come after any change, so a capture trusts only what it has made itself.
  std::optional<std::uint64_t> capture;
};

/// The values that a layer holds from call to call under `ContextOptions::keepCasts`, and which of
/// them are still right. A record of a weight's amax counts as one, since once in a step is enough.
class HeldValues : Ledger::Holder {
public:
  HeldValues(std::shared_ptr<Ledger> ledger, const Flow &flow);

  /// Before a forward call is selected: lets it start from those that are right. `place` is its
  /// shared region, which all schedules lay out alike.
  void offer(Call &call, const std::shared_ptr<SharedValues::Block> &place, const Moment &now);
  /// Once that call's work is on its stream.
  void note(const Call &call);
  /// Drops all that depends on a parameter.
  void outdate(BufferId parameter);

private:
  bool evict() override { return std::exchange(block, nullptr) != nullptr; }
  void drop(const BufferSet &stale);

  const Flow &flow;
  std::shared_ptr<SharedValues::Block> block;
  const BufferSet endsWithStep;
  BufferSet isRight;
  Moment last;
};

} // namespace f8c::runtime
