#include "runtime/schedule/Schedule.h"

#include "lib/support/Shape.h"
#include "runtime/schedule/Arena.h"

#include <algorithm>

namespace f8c::runtime {
namespace {

/// For each buffer, the position in a pass of its first write, and of its last write or read.
struct Liveness {
  Liveness(const DependencyGraph &graph, const Pass &pass)
      : first(graph.bufferCount(), never), last(graph.bufferCount()) {
    for (std::uint32_t time = 0; time < pass.steps.size(); ++time)
      for (const std::uint32_t index : pass.writesOf(pass.steps[time])) {
        const DependencyGraph::Write &write = graph.writes[index];
        first[write.buffer] = std::min(first[write.buffer], time);
        last[write.buffer] = time;
        for (const BufferId source : write.sources)
          last[source] = last[graph.sourceWhenRecomputed(source)] = time;
      }
    for (std::uint32_t begin = 0; begin < pass.steps.size();) {
      const std::uint32_t end = endOfLoop(graph.plan, pass, begin);
      if (graph.plan.steps[pass.steps[begin].step].loop)
        coverLoop(graph, begin, end - 1);
      begin = end;
    }
  }

  /// Keeps what enters or leaves the loop at the steps from `begin` to `end` live for all of them.
  void coverLoop(const DependencyGraph &graph, std::uint32_t begin, std::uint32_t end) {
    for (BufferId id = 0; id < first.size(); ++id)
      if (first[id] <= end && last[id] >= begin && (first[id] < begin || graph.leavesLoop[id])) {
        first[id] = std::min(first[id], begin);
        last[id] = std::max(last[id], end);
      }
  }

  std::vector<std::uint32_t> first, last;
};

class Placer {
public:
  Placer(const DependencyGraph &graph, const Sizes &sizes, Schedule &schedule)
      : graph(graph), sizes(sizes), schedule(schedule) {}

  void run() {
    const Liveness inBackward(graph, schedule.backward);
    std::vector<std::size_t> tapeInUse = placeSaved(inBackward);
    schedule.backwardLayout.ofBuffers = schedule.forwardLayout.ofBuffers;
    placePass(schedule.backward, inBackward, tapeInUse, schedule.backwardLayout);
    tapeInUse.assign(schedule.forward.steps.size(), schedule.bytes.tape);
    placePass(schedule.forward, Liveness(graph, schedule.forward), tapeInUse,
              schedule.forwardLayout);
  }

private:
  bool isZeroed(BufferId id) const { return graph.plan.buffers[id].zeroed; }

  /// Places the saved values so that backward is first done with those at the tape's end, whose
  /// memory it can then reuse. Returns how much of the tape is live at each backward step.
  std::vector<std::size_t> placeSaved(const Liveness &liveness) {
    std::vector<BufferId> ids;
    for (BufferId id = 0; id < graph.bufferCount(); ++id)
      if (schedule.saved[id])
        ids.push_back(id);
    std::ranges::sort(ids, {}, [&](BufferId id) {
      return std::tuple(!isZeroed(id),
                        isZeroed(id) || graph.cached[id] ? 0 : never - liveness.last[id], id);
    });

    Layout &layout = schedule.forwardLayout;
    layout.ofBuffers.resize(graph.bufferCount());
    std::vector<std::size_t> inUse(schedule.backward.steps.size());
    for (const BufferId id : ids) {
      const Region region = graph.cached[id] ? Region::Cache : Region::Tape;
      std::size_t &end = schedule.bytes[region];
      layout.ofBuffers[id] = {region, std::exchange(end, end + sizes.ofBuffers[id])};
      if (isZeroed(id))
        layout.zeroed[region] = end;
      if (region == Region::Tape)
        inUse[liveness.last[id]] = end;
    }
    for (std::size_t time = inUse.size(); time-- > 1;)
      inUse[time - 1] = std::max(inUse[time - 1], inUse[time]);
    return inUse;
  }

  /// The arena is the tape followed by the scratch memory.
  void placePass(const Pass &pass, const Liveness &liveness,
                 const std::vector<std::size_t> &tapeInUse, Layout &layout) {
    std::vector<BufferId> made;
    for (const bool zeroed : {true, false})
      for (BufferId id = 0; id < graph.bufferCount(); ++id)
        if (liveness.first[id] != never && isZeroed(id) == zeroed && !schedule.saved[id] &&
            isOwn(id, pass))
          made.push_back(id);

    // Amaxes and scalars get a place for the whole pass, which leaves far fewer buffers to pack.
    std::size_t fixed = 0;
    std::vector<LiveInterval> intervals;
    std::vector<Place *> places;
    auto add = [&](Place &place, std::size_t bytes, std::uint32_t first, std::uint32_t last) {
      intervals.push_back({bytes, first, last, tapeInUse[first]});
      places.push_back(&place);
    };
    for (const BufferId id : made) {
      const std::size_t bytes = sizes.ofBuffers[id];
      if (isZeroed(id) || bytes <= alignment)
        layout.ofBuffers[id] = {Region::Scratch, std::exchange(fixed, fixed + bytes)};
      else
        add(layout.ofBuffers[id], bytes, liveness.first[id], liveness.last[id]);
      if (isZeroed(id))
        layout.zeroed.scratch = fixed;
    }
    layout.ofWorkspaces.resize(pass.steps.size());
    for (std::uint32_t time = 0; time < pass.steps.size(); ++time)
      if (const std::size_t bytes = sizes.ofWorkspaces[pass.steps[time].step])
        add(layout.ofWorkspaces[time], bytes, time, time);

    const std::size_t tape = schedule.bytes.tape;
    needScratch(pack(intervals, tape, tape + fixed) - tape);
    for (std::size_t i = 0; i < intervals.size(); ++i)
      *places[i] = intervals[i].offset < tape ? Place{Region::Tape, intervals[i].offset}
                                              : Place{Region::Scratch, intervals[i].offset - tape};
    noteReads(pass, liveness);
  }

  /// Whether the pass places a buffer. Backward recomputes a result in its own memory.
  bool isOwn(BufferId id, const Pass &pass) const {
    return graph.roleOf(id) == Role::Temporary ||
           (graph.roleOf(id) == Role::Result && &pass == &schedule.backward);
  }

  void noteReads(const Pass &pass, const Liveness &liveness) {
    auto note = [&](BufferId id) {
      const Role role = graph.roleOf(id);
      if (&pass == &schedule.backward && (role == Role::Argument || role == Role::Parameter))
        schedule.borrowed[id] = true;
      if (liveness.first[id] == never && !schedule.saved[id] && isOwn(id, pass))
        needScratch(sizes.ofBuffers[id]);
    };
    for (const ScheduledStep &scheduled : pass.steps)
      forEachPart(graph, pass, scheduled, [&](std::uint32_t index) {
        for (const StepPart::Access &read : graph.parts[index].reads)
          note(read.buffer);
      });
  }

  void needScratch(std::size_t bytes) {
    schedule.bytes.scratch = std::max(schedule.bytes.scratch, bytes);
  }

  const DependencyGraph &graph;
  const Sizes &sizes;
  Schedule &schedule;
};

} // namespace

Schedule::Schedule(const DependencyGraph &graph, const Sizes &sizes, RematPlan remat)
    : RematPlan(std::move(remat)), borrowed(graph.bufferCount()) {
  Placer(graph, sizes, *this).run();
}

} // namespace f8c::runtime
