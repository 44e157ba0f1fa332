#include "runtime/schedule/RematPlan.h"

#include <algorithm>
#include <ranges>

namespace f8c::runtime {
namespace {

/// A recomputed kernel also makes those of its other values that are first read within this many
/// GEMMs, which is about one block of a transformer.
constexpr std::uint32_t joinedGemms = 8;

/// A time, as the step of the plan before which a write is made, and that write.
using TimedWrite = std::pair<std::uint32_t, std::uint32_t>;

Pass makePass(const DependencyGraph &graph, const std::vector<TimedWrite> &timed) {
  Pass pass;
  pass.writes.reserve(timed.size());
  std::uint32_t last = never;
  for (const auto &[time, write] : timed) {
    const std::uint32_t step = graph.parts[graph.writes[write].part].step;
    const auto position = static_cast<std::uint32_t>(pass.writes.size());
    if (std::exchange(last, time) != time || pass.steps.back().step != step)
      pass.steps.push_back({step, position, position});
    pass.writes.push_back(write);
    ++pass.steps.back().end;
  }
  return pass;
}

/// Returns the forward writes that the outputs and `needed` depend on.
Pass planForward(const DependencyGraph &graph, BufferSet needed) {
  std::vector<TimedWrite> timed;
  for (const DependencyGraph::Part &part : std::views::reverse(graph.parts)) {
    if (graph.stepOf(part).phase != Phase::Forward)
      continue;
    for (std::uint32_t index = part.end; index-- > part.begin;) {
      const DependencyGraph::Write &write = graph.writes[index];
      const Role role = graph.roleOf(write.buffer);
      if (!needed[write.buffer] && role != Role::Result && role != Role::WeightCast)
        continue;
      timed.emplace_back(part.step, index);
      for (const BufferId source : write.sources)
        needed[source] = true;
    }
  }
  std::ranges::reverse(timed);
  return makePass(graph, timed);
}

/// Walks the plan in reverse, so that all readers of a value are timed before the value is.
class BackwardPlanner {
public:
  BackwardPlanner(const DependencyGraph &graph, const BufferSet &allowed, bool joins)
      : graph(graph), allowed(allowed), window(joins ? joinedGemms : 0),
        due(graph.bufferCount(), never), saved(graph.cached) {
    std::uint32_t gemms = 0;
    gemmsBefore.reserve(graph.plan.steps.size());
    for (const Step &step : graph.plan.steps)
      gemmsBefore.push_back(step.as<Gemm>() ? gemms++ : gemms);
  }

  RematPlan run() && {
    for (const DependencyGraph::Part &part : std::views::reverse(graph.parts)) {
      if (graph.stepOf(part).phase == Phase::Forward)
        saveOrRecompute(part);
      else
        for (std::uint32_t write = part.begin; write < part.end; ++write)
          add(part.step, write);
    }
    std::ranges::sort(timed);
    return {{}, makePass(graph, timed), std::move(saved), {}};
  }

private:
  void add(std::uint32_t time, std::uint32_t write) {
    timed.emplace_back(time, write);
    for (const BufferId source : graph.writes[write].sources) {
      due[source] = std::min(due[source], time);
      // A used amax cannot be computed again, so it is saved under every policy.
      if (const BufferId used = graph.sourceWhenRecomputed(source); used != source)
        saved[used] = true;
    }
  }

  void saveOrRecompute(const DependencyGraph::Part &part) {
    recomputed.clear();
    for (std::uint32_t write = part.begin; write < part.end; ++write) {
      const BufferId id = graph.writes[write].buffer;
      if (due[id] != never && (allowed[id] || graph.leavesLoop[id]))
        saved[id] = true;
      else if (due[id] != never)
        recomputed.emplace_back(due[id], write);
    }
    std::ranges::sort(recomputed);
    std::uint32_t start = never;
    for (const auto &[time, write] : recomputed) {
      if (start == never || gemmsBefore[time] - gemmsBefore[start] > window)
        start = time;
      // A buffer that is written in pieces needs its earlier writes by this time too.
      due[graph.writes[write].buffer] = start;
      add(start, write);
    }
  }

  const DependencyGraph &graph;
  const BufferSet &allowed;
  const std::uint32_t window;
  std::vector<std::uint32_t> gemmsBefore;
  /// For each buffer, the first backward step that cannot run without it.
  std::vector<std::uint32_t> due;
  BufferSet saved;
  std::vector<TimedWrite> timed, recomputed;
};

} // namespace

RematPlan planTraining(const DependencyGraph &graph, const BufferSet &allowed, bool joins) {
  RematPlan remat = BackwardPlanner(graph, allowed, joins).run();
  remat.lasting = remat.saved;
  for (const HistoryPort &port : graph.plan.histories)
    if (port.record)
      remat.lasting[*port.record] = true;
  remat.forward = planForward(graph, remat.lasting);
  return remat;
}

RematPlan planInference(const DependencyGraph &graph) {
  const BufferSet nothing(graph.bufferCount());
  return {planForward(graph, nothing), {}, graph.cached, nothing};
}

std::uint32_t endOfLoop(const Plan &plan, const Pass &pass, std::uint32_t time) {
  const std::optional<std::uint32_t> loop = plan.steps[pass.steps[time++].step].loop;
  while (loop && time < pass.steps.size() && plan.steps[pass.steps[time].step].loop == loop)
    ++time;
  return time;
}

bool maskWrites(const DependencyGraph &graph, const Pass &pass, const ScheduledStep &scheduled,
                const BufferSet &needed, WriteMask &mask) {
  mask.assign(graph.writeCounts[scheduled.step], false);
  bool isAnyOn = false;
  for (const std::uint32_t index : pass.writesOf(scheduled))
    if (const DependencyGraph::Write &write = graph.writes[index]; needed[write.buffer])
      mask[write.position] = isAnyOn = true;
  return isAnyOn;
}

void findNeeded(const DependencyGraph &graph, const Pass &pass, BufferSet &needed,
                const BufferSet *given) {
  for (const std::uint32_t index : std::views::reverse(pass.writes))
    if (const DependencyGraph::Write &write = graph.writes[index]; needed[write.buffer])
      for (const BufferId source : write.sources)
        needed[source] = !given || !(*given)[source];
}

} // namespace f8c::runtime
