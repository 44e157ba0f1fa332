#include "runtime/Histories.h"

namespace f8c::runtime {

Histories::Histories(ScalingState &state, const format::PlanT &plan, const std::string &layer) {
  for (BufferId id : buffersWithRole(plan, format::Role::History)) {
    const format::BufferT &buffer = *plan.buffers[id];
    casts.push_back({id, findPartner(plan, id, format::Role::Record),
                     state.add(layer + "/" + buffer.name, buffer.history, buffer.most_recent,
                               buffer.only_guesses)});
  }
}

void Histories::supply(Call &call, bool records) const {
  for (const Cast &cast : casts) {
    call.supply(cast.past, &cast.history->past);
    if (records && cast.record)
      call.supply(*cast.record, &cast.history->record);
  }
}

} // namespace f8c::runtime
