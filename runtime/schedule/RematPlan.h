#pragma once

/// Rematerialization: from the values that may be saved to the steps of both passes.
///
/// Take `y = linear(relu(linear(x, w1)), w2)`, with these forward steps (scales left out):
///
///     0: x8, x8T = cast(x)      2: a8, a8T = cast(relu(h))
///     1: h = gemm(x8, w1)       3: y = gemm(a8, w2)
///
/// Backward reads `a8T` for the gradient of `w2`, `h` for that of the relu, and `x8T` for that of
/// `w1`. If all three may be saved, backward has only its own steps.
///
/// If only `h` may be saved, as under `Checkpoint::Selective`, forward runs steps 0 and 2 with the
/// writes of `x8T` and `a8T` switched off. Backward runs step 2 again just before the gradient of
/// `w2`, with only `a8T` on, and step 0 likewise before the gradient of `w1`.
///
/// If `h` may not be saved either, step 2 needs it, so steps 0 (for `x8`) and 1 run before that.
/// The kernels are the same each time, so the results are bit-identical.

#include "lib/plan/Cost.h"
#include "runtime/schedule/DependencyGraph.h"

#include <span>
#include <utility>

namespace f8c::runtime {

/// A time later than any in a pass.
constexpr std::uint32_t never = UINT32_MAX;

/// One run of a plan's step, with some of its writes on.
struct ScheduledStep {
  bool operator==(const ScheduledStep &) const = default;

  std::uint32_t step;
  /// The range of this run's writes in `Pass::writes`.
  std::uint32_t begin, end;
};

/// The work of a forward or backward call that wants every output. A forward step in a backward
/// pass is recomputation.
struct Pass {
  bool operator==(const Pass &) const = default;
  /// Returns the writes that are on, as positions in `DependencyGraph::writes`.
  std::span<const std::uint32_t> writesOf(const ScheduledStep &scheduled) const {
    return std::span(writes).subspan(scheduled.begin, scheduled.end - scheduled.begin);
  }

  std::vector<ScheduledStep> steps;
  std::vector<std::uint32_t> writes;
};

struct RematPlan {
  bool operator==(const RematPlan &) const = default;

  Pass forward, backward;
  /// What forward hands to backward, and all that is cached.
  BufferSet saved;
  /// `saved` and the records of amaxes: all that forward leaves behind, beside its results.
  BufferSet lasting;
};

/// Saves what backward needs of `allowed`, and recomputes each other value once, as late as it can.
/// Forward leaves out what only those values needed, but records every amax.
///
/// With `joins`, one recomputation of a kernel also writes its other outputs that backward reads
/// within the next 8 GEMMs. That saves a pass over its inputs, and keeps those outputs live longer.
RematPlan planTraining(const DependencyGraph &graph, const BufferSet &allowed, bool joins = true);
RematPlan planInference(const DependencyGraph &graph);

/// Returns the position in `pass` after the loop that starts at `time`, or after that step if it is
/// in no loop.
std::uint32_t endOfLoop(const Plan &plan, const Pass &pass, std::uint32_t time);

/// Adds to `needed` all that it depends on in `pass`, back to the buffers that are `given`.
void findNeeded(const DependencyGraph &graph, const Pass &pass, BufferSet &needed,
                const BufferSet *given = nullptr);

/// Sets `mask` to the writes of `scheduled` that are `needed`, and returns whether there are any.
bool maskWrites(const DependencyGraph &graph, const Pass &pass, const ScheduledStep &scheduled,
                const BufferSet &needed, WriteMask &mask);

/// Calls `visit` with the position in `graph.parts` of each part that `scheduled` runs.
template <typename Visit>
void forEachPart(const DependencyGraph &graph, const Pass &pass, const ScheduledStep &scheduled,
                 Visit visit) {
  std::optional<std::uint32_t> last;
  for (const std::uint32_t write : pass.writesOf(scheduled))
    if (const std::uint32_t part = graph.writes[write].part; std::exchange(last, part) != part)
      visit(part);
}

} // namespace f8c::runtime
