#include "runtime/schedule/CostModel.h"

#include "lib/numerics/NumberFormat.h"

#include <cmath>

namespace f8c::runtime {

// Work is rounded to whole numbers, so that equal work gives equal sums in any order.
CostModel::CostModel(const DependencyGraph &graph, const Dims &dims, const GemmRules &rules)
    : graph(graph) {
  const Plan &plan = graph.plan;
  const MachineModel machine = plan.target.machineModel();
  launch = std::round(1 / machine.launches);
  parts.reserve(graph.parts.size());
  for (const DependencyGraph::Part &part : graph.parts) {
    const Step &step = graph.stepOf(part);
    Cost cost = fixedCostOf(plan, step, part, dims);
    double rate = machine.kernelFlops;
    const auto *gemm = step.as<Gemm>();
    const auto calls = static_cast<double>(gemm ? gemm->calls() : 1);
    cost.bytes += (calls - 1) * launch;
    if (gemm)
      rate = gemm->lhs.inverseScales ? machine.float8GemmFlops : machine.wideGemmFlops;
    if (const auto route = routeOf(plan, step, dims, rules);
        route && route->plan.steps.size() > 1) {
      rate = isFloat8(route->call.lhs) ? machine.float8GemmFlops : machine.wideGemmFlops;
      // The step's own launch and write are counted elsewhere.
      cost.bytes = -launch - bytesOf(plan, step, part.writes.front(), dims);
      for (const Step &inner : route->plan.steps)
        cost.bytes += calls * (launch + costOf(route->plan, inner, {}).bytes);
    }
    parts.push_back({.work = std::round(cost.bytes + (cost.flops / rate)), .flops = cost.flops});
  }
  writes.reserve(graph.writes.size());
  for (const DependencyGraph::Write &write : graph.writes)
    writes.push_back(std::round(bytesOf(plan, graph.stepOf(graph.parts[write.part]), write, dims)));
}

CostModel::Total CostModel::totalOf(const RematPlan &remat) const {
  Total total;
  for (const Pass *pass : {&remat.forward, &remat.backward}) {
    for (const ScheduledStep &scheduled : pass->steps) {
      total.work += launch;
      forEachPart(graph, *pass, scheduled, [&](std::uint32_t part) {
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
