#include "runtime/memory/HeldValues.h"

namespace f8c::runtime {
namespace {

using format::Role;

BufferSet withDependents(const Flow &flow, BufferSet changed) {
  for (const Flow::Write &write : flow.writes)
    for (const BufferId source : write.sources)
      changed[write.buffer] = changed[write.buffer] || changed[source];
  return changed;
}

/// A delayed cast of a frozen weight is made again too, so that its history goes on as it would.
BufferSet findWhatEndsWithStep(const Flow &flow) {
  BufferSet changed(flow.bufferCount());
  for (BufferId id = 0; id < flow.bufferCount(); ++id)
    changed[id] = flow.roleOf(id) == Role::Gathered;
  for (const Port &port : findPorts(flow.plan, Role::Parameter))
    changed[port.value] = port.gradient.has_value();
  for (const auto &[record, history] : flow.records)
    changed[record] = changed[history] = !flow.plan.buffers[history]->only_guesses;
  return withDependents(flow, std::move(changed));
}

} // namespace

HeldValues::HeldValues(std::shared_ptr<Ledger> ledger, const Flow &flow)
    : Holder(std::move(ledger)), flow(flow), endsWithStep(findWhatEndsWithStep(flow)),
      isRight(flow.bufferCount()) {}

void HeldValues::offer(Call &call, const std::shared_ptr<SharedValues::Block> &place,
                       const Moment &now) {
  if (std::exchange(block, place) != place || now.weights != last.weights ||
      now.capture != last.capture)
    isRight.assign(isRight.size(), false);
  else if (now.step != last.step)
    drop(endsWithStep);
  last = now;
  call.given = &isRight;
}

void HeldValues::note(const Call &call) {
  for (BufferId id = 0; id < isRight.size(); ++id)
    if (call.needed[id] && (flow.held[id] || (flow.shared[id] && flow.roleOf(id) == Role::Record)))
      isRight[id] = true;
}

void HeldValues::outdate(BufferId parameter) {
  BufferSet changed(flow.bufferCount());
  changed[parameter] = true;
  drop(withDependents(flow, std::move(changed)));
}

void HeldValues::drop(const BufferSet &stale) {
  for (BufferId id = 0; id < isRight.size(); ++id)
    isRight[id] = isRight[id] && !stale[id];
}

} // namespace f8c::runtime
