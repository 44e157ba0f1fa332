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

/// Goes backwards from what is wanted.
void findNeeded(const format::PlanT &plan, const Request &request, Schedule &schedule) {
  std::vector<bool> &needed = schedule.needed;
  for (const auto &buffer : plan.buffers)
    needed.push_back(request.supplied[needed.size()] && buffer->role != Role::History &&
                     buffer->role != Role::Record);
  for (const auto &step : std::views::reverse(plan.steps)) {
    // A probe looks at its cast, if that is made.
    const bool isWanted =
        step->work.AsProbe()
            ? needed[step->reads[1]]
            : std::ranges::any_of(step->writes, [&](BufferId id) { return needed[id]; });
    if (step->phase != request.phase || !isWanted)
      continue;
    schedule.entries.push_back({step.get()});
    const format::LaunchT *launch = step->work.AsLaunch();
    if (!launch)
      for (BufferId id : step->reads)
        needed[id] = true;
    for (std::size_t i = 0; launch && i < step->writes.size(); ++i)
      if (needed[step->writes[i]])
        for (std::uint32_t position : launch->sources[i]->reads)
          needed[step->reads[position]] = true;
  }
  std::ranges::reverse(schedule.entries);

  // Only its cast depends on a history, so this does not change with how casts share kernels.
  for (BufferId id : buffersWithRole(plan, Role::Record))
    if (const std::optional<BufferId> history = findPartner(plan, id, Role::History))
      needed[id] = request.supplied[id] && needed[*history];
}

} // namespace

std::size_t Request::roomFor(const format::BufferT &buffer) const {
  const std::size_t bytes =
      std::max(byteSize(buffer, dims), capacity ? byteSize(buffer, *capacity) : 0);
  return roundUp(static_cast<std::int64_t>(bytes), alignment);
}

Schedule makeSchedule(const format::PlanT &plan, const Request &request,
                      const std::function<std::size_t(const format::StepT &)> &workspaceBytes) {
  Schedule schedule;
  findNeeded(plan, request, schedule);
  std::map<const format::StepT *, Schedule::Entry *> entries;
  for (Schedule::Entry &entry : schedule.entries)
    entries[entry.step] = &entry;
  std::vector<const format::StepT *> laidOut, lastReader(plan.buffers.size());
  for (const auto &step : plan.steps)
    if (request.capacity ? step->phase == request.phase : entries.contains(step.get()))
      laidOut.push_back(step.get());
  for (const format::StepT *step : laidOut)
    for (BufferId id : step->reads)
      lastReader[id] = step;

  schedule.offsets.assign(plan.buffers.size(), Schedule::unplaced);
  Arena arena;
  auto place = [&](BufferId id) {
    if (lastReader[id] && !request.supplied[id] && schedule.offsets[id] == Schedule::unplaced)
      schedule.offsets[id] = arena.place(request.roomFor(*plan.buffers[id]));
  };

  for (BufferId id = 0; id < plan.buffers.size(); ++id)
    if (plan.buffers[id]->zeroed)
      place(id);
  schedule.zeroedBytes = arena.size();

  for (const format::StepT *step : laidOut) {
    std::ranges::for_each(step->writes, place);
    std::ranges::for_each(step->reads, place);
    if (const std::size_t bytes = workspaceBytes(*step)) {
      const std::size_t offset = arena.place(bytes);
      arena.release(offset);
      if (entries.contains(step))
        entries[step]->workspace = offset;
    }
    for (BufferId id : step->reads)
      if (lastReader[id] == step)
        arena.release(schedule.offsets[id]);
  }
  schedule.bytes = arena.size();
  return schedule;
}

} // namespace f8c::runtime
