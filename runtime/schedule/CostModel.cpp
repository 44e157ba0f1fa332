#include "runtime/schedule/CostModel.h"

#include "lib/numerics/NumberFormat.h"

#include <cmath>

namespace f8c::runtime {

namespace {

/// Returns the cost of one run of a part, without its own launch and writes.
CostModel::Total costOfPart(const Plan &plan, const Step &step, const StepPart &part,
                            const Dims &dims, const GemmRules &rules, double launch) {
  const MachineModel machine = plan.target.machineModel();
  Cost cost = fixedCostOf(plan, step, part, dims);
  double rate = machine.kernelFlops;
  const auto *gemm = step.as<Gemm>();
  const auto calls = static_cast<double>(gemm ? gemm->calls() : 1);
  cost.bytes += (calls - 1) * launch;
  if (gemm)
    rate = gemm->lhs.inverseScales ? machine.float8GemmFlops : machine.wideGemmFlops;
  if (const auto route = routeOf(plan, step, dims, rules); route && route->plan.steps.size() > 1) {
    rate = isFloat8(route->call.lhs) ? machine.float8GemmFlops : machine.wideGemmFlops;
    cost.bytes = -launch - bytesOf(plan, step, part.writes.front(), dims);
    for (const Step &inner : route->plan.steps)
      cost.bytes += calls * (launch + costOf(route->plan, inner, {}).bytes);
  }
  return {.work = std::round(cost.bytes + (cost.flops / rate)), .flops = cost.flops};
}

/// Returns the cost of all runs of a step in a loop, with their writes but without one launch.
/// Backward never repeats such a step, so its writes need no costs of their own.
CostModel::Total costInLoop(const Plan &plan, const Step &step, const Dims &dims,
                            const GemmRules &rules, double launch) {
  const StepPart part = step.parts().front();
  CostModel::Total total{.work = -launch};
  for (const auto &[own, count] : runsOf(plan, step, dims)) {
    CostModel::Total run = costOfPart(plan, step, part, own, rules, launch);
    for (const StepPart::Access &write : part.writes)
      run.work += std::round(bytesOf(plan, step, write, own));
    total.work += static_cast<double>(count) * (run.work + launch);
    total.flops += static_cast<double>(count) * run.flops;
  }
  return total;
}

} // namespace

// Work is rounded to whole numbers, so that equal work gives equal sums in any order.
CostModel::CostModel(const DependencyGraph &graph, const Dims &dims, const GemmRules &rules)
    : graph(graph) {
  const Plan &plan = graph.plan;
  launch = std::round(1 / plan.target.machineModel().launches);
  parts.reserve(graph.parts.size());
  for (const DependencyGraph::Part &part : graph.parts) {
    const Step &step = graph.stepOf(part);
    parts.push_back(step.loop ? costInLoop(plan, step, dims, rules, launch)
                              : costOfPart(plan, step, part, dims, rules, launch));
  }
  writes.reserve(graph.writes.size());
  for (const DependencyGraph::Write &write : graph.writes) {
    const Step &step = graph.stepOf(graph.parts[write.part]);
    writes.push_back(step.loop ? 0 : std::round(bytesOf(plan, step, write, dims)));
  }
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
