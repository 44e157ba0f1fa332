#include "runtime/Histories.h"

namespace f8c::runtime {

void CastState::supply(Call &call, History &history, bool records) const {
  call.supply(past, &history.past);
  if (records && record)
    call.supply(*record, &history.record);
}

std::vector<CastState> findCastStates(const format::PlanT &plan) {
  std::vector<CastState> casts;
  for (const BufferId id : buffersWithRole(plan, format::Role::History))
    casts.push_back({id, findPartner(plan, id, format::Role::Record)});
  return casts;
}

Histories::Histories(ScalingState &state, const format::PlanT &plan, const std::string &layer) {
  for (const CastState &cast : findCastStates(plan)) {
    const format::BufferT &buffer = *plan.buffers[cast.past];
    casts.emplace_back(cast, state.add(layer + "/" + buffer.name, buffer.history,
                                       buffer.most_recent, buffer.only_guesses));
  }
}

void Histories::supply(Call &call, bool records) const {
  for (const auto &[cast, history] : casts)
    cast.supply(call, *history, records);
}

} // namespace f8c::runtime
