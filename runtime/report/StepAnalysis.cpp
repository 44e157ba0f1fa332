#include "runtime/report/StepAnalysis.h"

#include "lib/support/Shape.h"
#include "runtime/report/DryRun.h"

#include <fmt/format.h>

#include <algorithm>

namespace f8c::runtime {
namespace {

/// Lists the plans of a training step in the order in which a layer runs them.
void listSteps(const DependencyGraph &graph, const Schedule &schedule, const Dims &dims,
               ShardedPlan *sharded, const MemoryOptions &memory, StepLister &lister,
               std::string &text) {
  auto print = [&](std::string_view title, const Plan &plan, const Dims &sizes = {}) {
    text += plan.steps.empty() ? "" : fmt::format("{}:\n{}\n", title, toString(plan, sizes));
  };
  auto addPlan = [&](std::string_view title, const Plan &plan, std::string_view phase = {}) {
    print(title, plan);
    lister.addAll(plan, {}, phase);
  };
  auto addPass = [&](const Pass &pass) {
    const BufferSet all(graph.bufferCount(), true);
    WriteMask mask;
    for (const ScheduledStep &scheduled : pass.steps) {
      const Step &step = graph.plan.steps[scheduled.step];
      maskWrites(graph, pass, scheduled, all, mask);
      lister.add(graph.plan, step, dims, step.phaseName(&pass == &schedule.backward), mask);
    }
  };

  if (sharded) {
    addPlan("amaxes of the weights", planWeightAmaxes(std::array{&std::as_const(*sharded)}));
    addPlan("gather for forward", sharded->forwardGather().plan);
    addPlan("records of the weights", sharded->recordAmaxes);
  }
  print("model", graph.plan, dims);
  for (const Step &step : graph.plan.steps)
    if (const auto route = routeOf(graph.plan, step, dims, lister.rules))
      print(fmt::format("route of {} as {}", step.name, nameOf(route->method.mode)), route->plan);
  addPass(schedule.forward);
  if (sharded && !sharded->options.keepWeights && !schedule.backward.steps.empty())
    addPlan("gather for backward",
            sharded->backwardGather(memory.checkpoint, memory.budget.has_value()).plan, "backward");
  addPass(schedule.backward);
  if (sharded) {
    addPlan("sums of the gradients", sharded->sumGradients);
    addPlan("reduction of the gradients", sharded->reduceGradients);
    addPlan("exchange of the records",
            planRecordExchange(sharded->countDelayedCasts(), sharded->blank.ranks));
  }
  if (!graph.plan.histories.empty())
    lister.addAll(stepEndPlan(), stepEndDims(graph.plan));
}

/// Returns a name such as "bf16 [8192, 4096] of gemm_output, line 15".
ValueReport describeValue(const DependencyGraph &graph, const Dims &dims, BufferId id) {
  const Buffer &buffer = graph.plan.buffers[id];
  ValueReport value{buffer.describe(), buffer.bytesAt(dims),
                    graph.isSummary(id) && !graph.leavesLoop[id]};
  if (buffer.role != Role::Temporary)
    return value;
  const DependencyGraph::Write &write = graph.writes[graph.forwardWritesOf[id].front()];
  const Step &maker = graph.stepOf(graph.parts[write.part]);
  value.name = fmt::format("{} {} of {}", nameOf(buffer.type),
                           toString({buffer.rows.at(dims), buffer.columns.at(dims)}), maker.name);
  const auto parameter = std::ranges::find(write.sources, Role::Parameter,
                                           [&](BufferId source) { return graph.roleOf(source); });
  if (graph.weightOnly[id] && parameter != write.sources.end())
    value.name += ", from " + graph.plan.buffers[*parameter].describe();
  else if (const std::vector<SourceOp> &ops = maker.notes.ops; !ops.empty())
    value.name += ops.front().line == ops.back().line
                      ? fmt::format(", line {}", ops.front().line)
                      : fmt::format(", lines {} to {}", ops.front().line, ops.back().line);
  return value;
}

double shareAdded(double value, double base) { return base > 0 ? (value - base) / base : 0; }

PointReport describePoint(DryRun &dryRun, const Point &point, const CostModel::Total &base) {
  const std::shared_ptr<const Schedule> schedule = dryRun.scheduleAt(point);
  const auto gemms = std::ranges::count_if(schedule->backward.steps, [&](const auto &scheduled) {
    const Step &step = dryRun.scheduler.graph.plan.steps[scheduled.step];
    return step.phase == Phase::Forward && step.as<Gemm>();
  });
  return {point.bytes, dryRun.savedBytesAt(point), gemms, shareAdded(point.total.flops, base.flops),
          shareAdded(point.total.work, base.work)};
}

} // namespace

StepAnalysis::StepAnalysis(const Plan &plan, const Dims &dims, const AnalysisOptions &options) {
  const std::unique_ptr<ShardedPlan> sharded =
      options.ranks ? std::make_unique<ShardedPlan>(plan, 0, *options.ranks, options.sharding)
                    : nullptr;
  StepLister lister{options.rules ? *options.rules : gemmRulesOf(plan.target)};
  DryRun dryRun(sharded ? sharded->local : plan, sharded.get(), dims, options.memory, lister.rules);
  const DependencyGraph &graph = dryRun.scheduler.graph;
  std::optional<std::size_t> budget = options.memory.budget;
  if (budget && options.asCloseAsPossible)
    budget = std::max(*budget, dryRun.frontier().back().bytes);
  const Point &point = dryRun.choose(budget);
  chosen = &point - dryRun.frontier().data();

  const std::shared_ptr<const Schedule> schedule = dryRun.scheduleAt(point);
  listSteps(graph, *schedule, dims, sharded.get(), options.memory, lister, plans);
  steps = std::move(lister.steps);

  for (const BufferId id : dryRun.savedAt(point))
    saved.push_back(describeValue(graph, dims, id));
  BufferSet isListed(graph.bufferCount());
  for (const std::uint32_t write : schedule->backward.writes)
    if (const BufferId id = graph.writes[write].buffer; graph.canRecompute(id) && !isListed[id]) {
      isListed[id] = true;
      recomputed.push_back(describeValue(graph, dims, id));
    }

  const CostModel::Total base =
      dryRun.costs.totalOf(planTraining(graph, graph.allowedBy(Checkpoint::None)));
  for (const Point &each : dryRun.frontier())
    frontier.push_back(describePoint(dryRun, each, base));
}

} // namespace f8c::runtime
