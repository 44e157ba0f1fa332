#pragma once

#include "runtime/Call.h"
#include "runtime/memory/SharedValues.h"
#include "runtime/schedule/Scheduler.h"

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
class HeldValues {
public:
  HeldValues(SharedValues &values, Scheduler &scheduler);

  /// At the first call or reservation, so that a budget plans for them like any other memory. All
  /// of the scheduler's schedules share the block.
  void allocate(bool isCaptured);
  std::byte *memory() const { return static_cast<std::byte *>(block->memory.get()); }

  /// Before a forward call is selected: lets it start from those that are right.
  void offer(Call &call, const Moment &now);
  /// Once that call's work is on its stream.
  void note(const Call &call);
  /// Drops all that depends on a parameter.
  void outdate(BufferId parameter);

private:
  void drop(const BufferSet &stale);

  SharedValues &values;
  Scheduler &scheduler;
  const Flow &flow = scheduler.flow;
  std::shared_ptr<SharedValues::Block> block;
  const BufferSet endsWithStep;
  BufferSet isRight;
  Moment last;
};

} // namespace f8c::runtime
