#include "runtime/Schedule.h"

#include "lib/Shape.h"
#include "runtime/Backend.h"

#include <map>
#include <ranges>

namespace f8c::runtime {
namespace {

using format::Role;

/// First-fit placement in an arena that is yet to be allocated.
class Arena {
public:
  std::size_t place(std::size_t bytes) {
    bytes = roundUp(std::max<std::int64_t>(static_cast<std::int64_t>(bytes), 1), alignment);
    std::size_t offset = 0;
    for (const auto &[begin, end] : taken) {
      if (begin >= offset + bytes)
        break;
      offset = end;
    }
    peak = std::max(peak, taken[offset] = offset + bytes);
    return offset;
  }
  void release(std::size_t offset) { taken.erase(offset); }
  std::size_t size() const { return peak; }

private:
  std::map<std::size_t, std::size_t> taken;
  std::size_t peak = 0;
};

/// Goes backwards from what is wanted. `lastReader` gets the last step that reads each buffer.
std::vector<Schedule::Entry> findNeededSteps(const format::PlanT &plan, const Request &request,
                                             std::vector<const format::StepT *> &lastReader) {
  auto isNeeded = [&](BufferId id) {
    return lastReader[id] || (request.supplied[id] && plan.buffers[id]->role != Role::Record);
  };
  std::vector<Schedule::Entry> entries;
  for (const auto &step : std::views::reverse(plan.steps)) {
    if (step->phase != request.phase || std::ranges::none_of(step->writes, isNeeded))
      continue;
    entries.push_back({step.get()});
    for (BufferId id : step->reads)
      if (!lastReader[id])
        lastReader[id] = step.get();
  }
  std::ranges::reverse(entries);
  return entries;
}

} // namespace

Schedule makeSchedule(const format::PlanT &plan, const Request &request,
                      const std::function<std::size_t(const format::StepT &)> &workspaceBytes) {
  std::vector<const format::StepT *> lastReader(plan.buffers.size());
  Schedule schedule{findNeededSteps(plan, request, lastReader),
                    std::vector(plan.buffers.size(), Schedule::unplaced)};
  Arena arena;
  auto place = [&](BufferId id) {
    if (lastReader[id] && !request.supplied[id] && schedule.offsets[id] == Schedule::unplaced)
      schedule.offsets[id] = arena.place(byteSize(*plan.buffers[id], request.dims));
  };

  for (BufferId id = 0; id < plan.buffers.size(); ++id)
    if (plan.buffers[id]->zeroed)
      place(id);
  schedule.zeroedBytes = arena.size();

  for (Schedule::Entry &entry : schedule.entries) {
    std::ranges::for_each(entry.step->writes, place);
    if (const std::size_t bytes = workspaceBytes(*entry.step))
      arena.release(entry.workspace = arena.place(bytes));
    for (BufferId id : entry.step->reads)
      if (lastReader[id] == entry.step)
        arena.release(schedule.offsets[id]);
  }
  schedule.bytes = arena.size();
  return schedule;
}

SavedBuffers::SavedBuffers(const format::PlanT &plan) {
  std::vector<bool> isWritten(plan.buffers.size()), varies(plan.buffers.size());
  auto variesByCall = [&](BufferId id) {
    const format::BufferT &buffer = *plan.buffers[id];
    return varies[id] || buffer.role == Role::Argument || !buffer.rows->dims.empty() ||
           !buffer.columns->dims.empty();
  };
  for (const auto &step : plan.steps)
    if (step->phase == format::Phase::Forward)
      for (BufferId id : step->writes) {
        isWritten[id] = true;
        varies[id] = variesByCall(id) || std::ranges::any_of(step->reads, variesByCall);
      }

  const std::vector<bool> isRead = buffersReadIn(plan, format::Phase::Backward);
  for (BufferId id = 0; id < plan.buffers.size(); ++id)
    if (isWritten[id] && isRead[id])
      (varies[id] ? ofTape : ofLayer).push_back(id);
}

} // namespace f8c::runtime
