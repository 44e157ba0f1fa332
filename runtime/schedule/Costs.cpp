#include "runtime/schedule/Costs.h"

#include "lib/numerics/Formats.h"

#include <cmath>

namespace f8c::runtime {

// Work is rounded to whole numbers, so that equal work gives equal sums in any order.
Costs::Costs(const Flow &flow, const Dims &dims) : flow(flow) {
  const Rates rates = ratesOf(flow.target.name);
  launch = std::round(1 / rates.launches);
  parts.reserve(flow.parts.size());
  for (const Flow::Part &part : flow.parts) {
    const format::StepT &step = flow.stepOf(part);
    double rate = rates.kernelFlops;
    if (step.work.AsGemm())
      rate = isFloat8(typeOf(*flow.plan.buffers[step.reads[0]])) ? rates.float8GemmFlops
                                                                 : rates.wideGemmFlops;
    const Effort effort = fixedEffortOf(flow.target, step, part, dims);
    parts.push_back({effort, std::round(effort.bytes + (effort.flops / rate))});
  }
  writes.reserve(flow.writes.size());
  for (const Flow::Write &write : flow.writes)
    writes.push_back(std::round(
        bytesWritten(flow.target, flow.stepOf(flow.parts[write.part]), write.position, dims)));
}

Effort Costs::effortOf(const Pass &pass, const Task &task) const {
  Effort effort;
  forEachPart(flow, pass, task, [&](std::uint32_t part) { effort += parts[part]; });
  for (const std::uint32_t write : pass.writesOf(task))
    effort.bytes += writes[write];
  return effort;
}

Costs::Total Costs::totalOf(const Order &order) const {
  Total total;
  for (const Pass *pass : {&order.forward, &order.backward}) {
    for (const Task &task : pass->tasks) {
      total.work += launch;
      forEachPart(flow, *pass, task, [&](std::uint32_t part) {
        total.work += parts[part].work;
        total.flops += parts[part].flops;
      });
    }
    for (const std::uint32_t write : pass->writes)
      total.work += writes[write];
  }
  return total;
}

} // namespace f8c::runtime
