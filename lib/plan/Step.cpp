#include "lib/plan/Step.h"

namespace f8c {

StepPart StepPart::of(Operands writes, Operands reads) {
  StepPart part;
  std::vector<BufferId> sources;
  for (const std::optional<BufferId> &read : reads)
    if (read)
      part.reads.push_back({sources.emplace_back(*read)});
  for (const std::optional<BufferId> &write : writes)
    if (write)
      part.writes.push_back({.buffer = *write, .sources = sources});
  return part;
}

StepPart builtin::Measure::operands() const {
  StepPart part;
  for (const Item &item : items) {
    part.writes.push_back({.buffer = item.to, .sources = {item.from}});
    part.reads.push_back({.buffer = item.from, .coverage = item.coverage});
  }
  return part;
}

StepPart builtin::Poison::operands() const {
  StepPart part;
  for (const BufferId id : buffers)
    part.writes.push_back({id});
  return part;
}

std::vector<StepPart> Step::parts() const {
  return visit([]<typename Kind>(const Kind &each) {
    if constexpr (std::is_same_v<Kind, Dispatch>)
      return each.parts;
    else
      return std::vector{each.operands()};
  });
}

std::optional<Grouping> Step::grouping() const {
  return visit([](const auto &each) -> std::optional<Grouping> {
    if constexpr (requires { each.groups; })
      return each.groups;
    return std::nullopt;
  });
}

std::string_view Step::phaseName(bool isInBackward) const {
  if (phase == Phase::Forward)
    return isInBackward ? "recompute" : "forward";
  return phase == Phase::Backward ? "backward" : "update";
}

} // namespace f8c
