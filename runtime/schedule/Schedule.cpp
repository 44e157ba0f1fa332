#include "runtime/schedule/Schedule.h"

#include "lib/support/Shape.h"
#include "runtime/schedule/Arena.h"

#include <algorithm>

namespace f8c::runtime {
namespace {

using format::Role;

/// For each buffer, the task of a pass that first writes it, and the last to write or need it.
struct Lifetimes {
  Lifetimes(const Flow &flow, const Pass &pass)
      : first(flow.bufferCount(), never), last(flow.bufferCount()) {
    for (std::uint32_t time = 0; time < pass.tasks.size(); ++time)
      for (const std::uint32_t index : pass.writesOf(pass.tasks[time])) {
        const Flow::Write &write = flow.writes[index];
        first[write.buffer] = std::min(first[write.buffer], time);
        last[write.buffer] = time;
        for (const BufferId source : write.sources)
          last[source] = last[flow.sourceWhenRedone(source)] = time;
      }
  }

  std::vector<std::uint32_t> first, last;
};

class Placer {
public:
  Placer(const Flow &flow, const Sizes &sizes, Schedule &schedule)
      : flow(flow), sizes(sizes), schedule(schedule) {}

  void run() {
    const Lifetimes inBackward(flow, schedule.backward);
    std::vector<std::size_t> tapeInUse = placeKept(inBackward);
    schedule.backwardLayout.ofBuffers = schedule.forwardLayout.ofBuffers;
    placePass(schedule.backward, inBackward, tapeInUse, schedule.backwardLayout);
    tapeInUse.assign(schedule.forward.tasks.size(), schedule.bytes.tape);
    placePass(schedule.forward, Lifetimes(flow, schedule.forward), tapeInUse,
              schedule.forwardLayout);
  }

private:
  bool isZeroed(BufferId id) const { return flow.plan.buffers[id]->zeroed; }

  /// A tape has its values in the order in which backward is done with them, last first, so that it
  /// frees up from its end. Returns how much of it is in use at each task.
  std::vector<std::size_t> placeKept(const Lifetimes &lifetimes) {
    std::vector<BufferId> ids;
    for (BufferId id = 0; id < flow.bufferCount(); ++id)
      if (schedule.kept[id])
        ids.push_back(id);
    std::ranges::sort(ids, {}, [&](BufferId id) {
      return std::tuple(!isZeroed(id),
                        isZeroed(id) || flow.held[id] ? 0 : never - lifetimes.last[id], id);
    });

    Layout &layout = schedule.forwardLayout;
    layout.ofBuffers.resize(flow.bufferCount());
    std::vector<std::size_t> inUse(schedule.backward.tasks.size());
    for (const BufferId id : ids) {
      const Region region = flow.held[id] ? Region::Shared : Region::Tape;
      std::size_t &end = schedule.bytes[region];
      layout.ofBuffers[id] = {region, std::exchange(end, end + sizes.ofBuffers[id])};
      if (isZeroed(id))
        layout.zeroed[region] = end;
      if (region == Region::Tape)
        inUse[lifetimes.last[id]] = end;
    }
    for (std::size_t time = inUse.size(); time-- > 1;)
      inUse[time - 1] = std::max(inUse[time - 1], inUse[time]);
    return inUse;
  }

  /// The arena is the tape followed by the scratch memory.
  void placePass(const Pass &pass, const Lifetimes &lifetimes,
                 const std::vector<std::size_t> &tapeInUse, Layout &layout) {
    std::vector<BufferId> made;
    for (const bool zeroed : {true, false})
      for (BufferId id = 0; id < flow.bufferCount(); ++id)
        if (lifetimes.first[id] != never && isZeroed(id) == zeroed && !schedule.kept[id] &&
            isOwn(id, pass))
          made.push_back(id);

    // Amaxes and single values stay for the whole pass, which leaves far fewer to pack.
    std::size_t fixed = 0;
    std::vector<Tenure> tenures;
    std::vector<Place *> places;
    auto add = [&](Place &place, std::size_t bytes, std::uint32_t first, std::uint32_t last) {
      tenures.push_back({bytes, first, last, tapeInUse[first]});
      places.push_back(&place);
    };
    for (const BufferId id : made) {
      const std::size_t bytes = sizes.ofBuffers[id];
      if (isZeroed(id) || bytes <= alignment)
        layout.ofBuffers[id] = {Region::Scratch, std::exchange(fixed, fixed + bytes)};
      else
        add(layout.ofBuffers[id], bytes, lifetimes.first[id], lifetimes.last[id]);
      if (isZeroed(id))
        layout.zeroed.scratch = fixed;
    }
    layout.ofWorkspaces.resize(pass.tasks.size());
    for (std::uint32_t time = 0; time < pass.tasks.size(); ++time)
      if (const std::size_t bytes = sizes.ofWorkspaces[pass.tasks[time].step])
        add(layout.ofWorkspaces[time], bytes, time, time);

    const std::size_t tape = schedule.bytes.tape;
    needScratch(pack(tenures, tape, tape + fixed) - tape);
    for (std::size_t i = 0; i < tenures.size(); ++i)
      *places[i] = tenures[i].offset < tape ? Place{Region::Tape, tenures[i].offset}
                                            : Place{Region::Scratch, tenures[i].offset - tape};
    noteReads(pass, lifetimes);
  }

  /// Backward makes a result again in its own memory.
  bool isOwn(BufferId id, const Pass &pass) const {
    return flow.roleOf(id) == Role::Temporary ||
           (flow.roleOf(id) == Role::Result && &pass == &schedule.backward);
  }

  void noteReads(const Pass &pass, const Lifetimes &lifetimes) {
    auto note = [&](BufferId id) {
      const Role role = flow.roleOf(id);
      if (&pass == &schedule.backward && (role == Role::Argument || role == Role::Parameter))
        schedule.borrowed[id] = true;
      if (lifetimes.first[id] == never && !schedule.kept[id] && isOwn(id, pass))
        needScratch(sizes.ofBuffers[id]);
    };
    for (const Task &task : pass.tasks)
      forEachPart(flow, pass, task, [&](std::uint32_t index) {
        const Flow::Part &part = flow.parts[index];
        for (std::uint32_t read = part.firstRead; read < part.endRead; ++read)
          note(flow.stepOf(part).reads[read]);
      });
  }

  void needScratch(std::size_t bytes) {
    schedule.bytes.scratch = std::max(schedule.bytes.scratch, bytes);
  }

  const Flow &flow;
  const Sizes &sizes;
  Schedule &schedule;
};

} // namespace

Schedule::Schedule(const Flow &flow, const Sizes &sizes, Order order)
    : Order(std::move(order)), borrowed(flow.bufferCount()) {
  Placer(flow, sizes, *this).run();
}

} // namespace f8c::runtime
