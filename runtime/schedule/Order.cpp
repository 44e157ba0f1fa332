#include "runtime/schedule/Order.h"

#include <algorithm>
#include <ranges>

namespace f8c::runtime {
namespace {

using format::Phase;
using format::Role;

/// Values that are due within this many GEMMs may be joined. It is about one block of a
/// transformer.
constexpr std::uint32_t joinedGemms = 8;

/// A write, and the step of the plan before which it is made.
using TimedWrite = std::pair<std::uint32_t, std::uint32_t>;

Pass makePass(const Flow &flow, const std::vector<TimedWrite> &timed) {
  Pass pass;
  pass.writes.reserve(timed.size());
  std::uint32_t last = never;
  for (const auto &[time, write] : timed) {
    const std::uint32_t step = flow.parts[flow.writes[write].part].step;
    const auto position = static_cast<std::uint32_t>(pass.writes.size());
    if (std::exchange(last, time) != time || pass.tasks.back().step != step)
      pass.tasks.push_back({step, position, position});
    pass.writes.push_back(write);
    ++pass.tasks.back().end;
  }
  return pass;
}

/// The forward writes behind the results and `needed`.
Pass orderForward(const Flow &flow, BufferSet needed) {
  std::vector<TimedWrite> timed;
  for (const Flow::Part &part : std::views::reverse(flow.parts)) {
    if (flow.stepOf(part).phase != Phase::Forward)
      continue;
    for (std::uint32_t index = part.end; index-- > part.begin;) {
      const Flow::Write &write = flow.writes[index];
      if (!needed[write.buffer] && flow.roleOf(write.buffer) != Role::Result)
        continue;
      timed.emplace_back(part.step, index);
      for (const BufferId source : write.sources)
        needed[source] = true;
    }
  }
  std::ranges::reverse(timed);
  return makePass(flow, timed);
}

/// Goes through the plan backwards, so that each value's readers have their times before it does.
class BackwardOrderer {
public:
  BackwardOrderer(const Flow &flow, const BufferSet &allowed, bool joins)
      : flow(flow), allowed(allowed), window(joins ? joinedGemms : 0),
        due(flow.bufferCount(), never), kept(flow.held) {
    std::uint32_t gemms = 0;
    gemmsBefore.reserve(flow.plan.steps.size());
    for (const auto &step : flow.plan.steps)
      gemmsBefore.push_back(step->work.AsGemm() ? gemms++ : gemms);
  }

  Order run() && {
    for (const Flow::Part &part : std::views::reverse(flow.parts)) {
      if (flow.stepOf(part).phase == Phase::Forward)
        keepOrRedo(part);
      else
        for (std::uint32_t write = part.begin; write < part.end; ++write)
          add(part.step, write);
    }
    std::ranges::sort(timed);
    return {{}, makePass(flow, timed), std::move(kept), {}};
  }

private:
  void add(std::uint32_t time, std::uint32_t write) {
    timed.emplace_back(time, write);
    for (const BufferId source : flow.writes[write].sources) {
      due[source] = std::min(due[source], time);
      // A used amax cannot be computed again, so it is kept under every policy.
      if (const BufferId used = flow.sourceWhenRedone(source); used != source)
        kept[used] = true;
    }
  }

  void keepOrRedo(const Flow::Part &part) {
    redone.clear();
    for (std::uint32_t write = part.begin; write < part.end; ++write) {
      const BufferId id = flow.writes[write].buffer;
      if (due[id] != never && allowed[id])
        kept[id] = true;
      else if (due[id] != never)
        redone.emplace_back(due[id], write);
    }
    std::ranges::sort(redone);
    std::uint32_t start = never;
    for (const auto &[time, write] : redone) {
      if (start == never || gemmsBefore[time] - gemmsBefore[start] > window)
        start = time;
      // The buffer's earlier writes must then come no later.
      due[flow.writes[write].buffer] = start;
      add(start, write);
    }
  }

  const Flow &flow;
  const BufferSet &allowed;
  const std::uint32_t window;
  std::vector<std::uint32_t> gemmsBefore;
  /// For each buffer, the first backward step that cannot run without it.
  std::vector<std::uint32_t> due;
  BufferSet kept;
  std::vector<TimedWrite> timed, redone;
};

} // namespace

Order orderTraining(const Flow &flow, const BufferSet &allowed, bool joins) {
  Order order = BackwardOrderer(flow, allowed, joins).run();
  order.lasting = order.kept;
  for (const auto &[record, history] : flow.records)
    order.lasting[record] = true;
  order.forward = orderForward(flow, order.lasting);
  return order;
}

Order orderInference(const Flow &flow) {
  const BufferSet nothing(flow.bufferCount());
  return {orderForward(flow, nothing), {}, flow.held, nothing};
}

void findNeeded(const Flow &flow, const Pass &pass, BufferSet &needed, const BufferSet *given) {
  for (const std::uint32_t index : std::views::reverse(pass.writes))
    if (const Flow::Write &write = flow.writes[index]; needed[write.buffer])
      for (const BufferId source : write.sources)
        needed[source] = !given || !(*given)[source];
}

} // namespace f8c::runtime
