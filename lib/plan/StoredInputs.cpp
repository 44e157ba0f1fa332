#include "lib/plan/StoredInputs.h"

#include <map>

namespace f8c {

std::vector<StoredInput> findStoredInputs(const Plan &plan) {
  /// The one input that a buffer is made from.
  struct Root {
    BufferId input;
    bool isComputed;
  };
  std::map<BufferId, Root> roots;
  for (const auto *ports : {&plan.arguments, &plan.parameters})
    for (const Port &port : *ports)
      roots[port.value] = {.input = port.value, .isComputed = false};

  std::vector<StoredInput> found;
  auto note = [&](const Gemm::Operand &operand) {
    if (!operand.inverseScales || !roots.contains(operand.matrix) ||
        !roots.contains(*operand.inverseScales))
      return;
    const BufferId codes = roots.at(operand.matrix).input;
    const auto [scales, isComputed] = roots.at(*operand.inverseScales);
    if (codes != scales && plan.buffers[codes].type == plan.buffers[operand.matrix].type)
      found.push_back({.codes = codes,
                       .scales = scales,
                       .isComputed = isComputed,
                       .powersOfTwo = operand.layout.powersOfTwo});
  };
  for (const Step &step : plan.steps) {
    if (const auto *gemm = step.as<Gemm>()) {
      note(gemm->lhs);
      note(gemm->rhs);
    }
    for (const StepPart &part : step.parts())
      for (const StepPart::Access &write : part.writes)
        if (write.sources.size() == 1 && roots.contains(write.sources.front())) {
          const Root root = roots.at(write.sources.front());
          roots[write.buffer] = {.input = root.input,
                                 .isComputed = root.isComputed || step.as<Dispatch>()};
        }
  }
  return found;
}

} // namespace f8c
