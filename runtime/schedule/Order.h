#pragma once

/// Which steps run, in which order, and with which of their writes.

#include "runtime/schedule/Flow.h"

#include <span>
#include <utility>

namespace f8c::runtime {

/// A time later than any in a pass.
constexpr std::uint32_t never = UINT32_MAX;

/// One run of a step.
struct Task {
  bool operator==(const Task &) const = default;

  std::uint32_t step;
  /// Its range of the pass's writes.
  std::uint32_t begin, end;
};

/// The tasks of a forward or a backward call that wants everything. A forward step in a backward
/// pass is recomputation.
struct Pass {
  bool operator==(const Pass &) const = default;
  /// Those that are switched on, as positions in the flow's.
  std::span<const std::uint32_t> writesOf(const Task &task) const {
    return std::span(writes).subspan(task.begin, task.end - task.begin);
  }

  std::vector<Task> tasks;
  std::vector<std::uint32_t> writes;
};

struct Order {
  bool operator==(const Order &) const = default;

  Pass forward, backward;
  /// What forward hands to backward, and all that is held.
  BufferSet kept;
  /// That and the records: all that forward leaves behind, beside its results.
  BufferSet lasting;
};

/// Backward keeps what it needs of `allowed`, and computes each other value once more, as late as
/// it can. Forward leaves out what only that value needed, but records every amax.
///
/// If it `joins`, a kernel that runs again also makes those of its other values that are soon due,
/// which saves a pass and holds them a little longer.
Order orderTraining(const Flow &flow, const BufferSet &allowed, bool joins = true);
Order orderInference(const Flow &flow);

/// Adds to `needed` all that it depends on in `pass`, back to the buffers that are `given`.
void findNeeded(const Flow &flow, const Pass &pass, BufferSet &needed,
                const BufferSet *given = nullptr);

/// Calls `visit` with each part that `task` runs.
template <typename Visit>
void forEachPart(const Flow &flow, const Pass &pass, const Task &task, Visit visit) {
  std::optional<std::uint32_t> last;
  for (const std::uint32_t write : pass.writesOf(task))
    if (const std::uint32_t part = flow.writes[write].part; std::exchange(last, part) != part)
      visit(part);
}

} // namespace f8c::runtime
