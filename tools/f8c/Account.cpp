#include "tools/f8c/Account.h"

#include "lib/support/Shape.h"
#include "runtime/schedule/Forecast.h"
#include "tools/f8c/Collectives.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace f8c::cli {
namespace {

using namespace runtime;

/// Those of one step of the plan, or with none, of the update.
std::span<const compiler::StepReport> reportsOf(const compiler::Explanation &explanation,
                                                std::optional<std::size_t> step) {
  return std::ranges::equal_range(
      explanation.steps, step.value_or(SIZE_MAX), {},
      [](const compiler::StepReport &report) { return report.step.value_or(SIZE_MAX); });
}

void listPass(const compiler::Explanation &explanation, const Forecast &forecast, const Pass &pass,
              bool isBackward, std::vector<compiler::StepReport> &steps) {
  const format::PlanT &plan = forecast.scheduler.flow.plan;
  for (const Task &task : pass.tasks) {
    const format::StepT &step = *plan.steps[task.step];
    for (compiler::StepReport report : reportsOf(explanation, task.step)) {
      if (isBackward && report.phase == "forward")
        report.phase = "recompute";
      if (step.work.AsLaunch()) {
        const Effort effort = forecast.costs.effortOf(pass, task);
        report.bytes = std::llround(effort.bytes);
        report.flops = std::llround(effort.flops);
      }
      steps.push_back(std::move(report));
    }
  }
}

std::vector<compiler::StepReport> listSteps(const compiler::Explanation &explanation,
                                            const Forecast &forecast, const Schedule &schedule,
                                            ShardedPlan *sharded, const MemoryOptions &options) {
  std::vector<compiler::StepReport> steps;
  std::optional<Collectives> collectives;
  if (sharded) {
    collectives.emplace(explanation, *sharded, steps).addAmaxes();
    collectives->addGather("forward", sharded->forwardGather());
  }
  listPass(explanation, forecast, schedule.forward, /*isBackward=*/false, steps);
  if (collectives && !sharded->options.keepWeights && !schedule.backward.tasks.empty())
    collectives->addGather("backward",
                           sharded->backwardGather(options.checkpoint, options.budget.has_value()));
  listPass(explanation, forecast, schedule.backward, /*isBackward=*/true, steps);
  if (collectives) {
    collectives->addReduction();
    collectives->addRecords();
  }
  std::ranges::copy(reportsOf(explanation, std::nullopt), std::back_inserter(steps));
  return steps;
}

/// Such as "bf16 [8192, 4096] of gemm_output, line 15".
ValueReport describeValue(const compiler::Explanation &explanation, const Flow &flow, BufferId id) {
  const format::BufferT &buffer = *flow.plan.buffers[id];
  ValueReport value{describe(buffer), byteSize(buffer, explanation.dims), flow.isSummary(id)};
  if (buffer.role != format::Role::Temporary)
    return value;
  const Flow::Write &write = flow.writes[flow.forwardWritesOf[id].front()];
  const std::uint32_t step = flow.parts[write.part].step;
  const std::span<const compiler::StepReport> reports = reportsOf(explanation, step);
  const auto gemm = std::ranges::find(reports, "gemm", &compiler::StepReport::kind);
  const compiler::StepReport &maker = gemm != reports.end() ? *gemm : reports.front();
  value.name = fmt::format("{} {} of {}", nameOf(typeOf(buffer)),
                           toString({evaluate(*buffer.rows, explanation.dims),
                                     evaluate(*buffer.columns, explanation.dims)}),
                           maker.name);
  const auto parameter = std::ranges::find(write.sources, format::Role::Parameter,
                                           [&](BufferId source) { return flow.roleOf(source); });
  if (flow.shared[id] && parameter != write.sources.end())
    value.name += ", from " + describe(*flow.plan.buffers[*parameter]);
  else if (!maker.ops.empty())
    value.name +=
        maker.ops.front().line == maker.ops.back().line
            ? fmt::format(", line {}", maker.ops.front().line)
            : fmt::format(", lines {} to {}", maker.ops.front().line, maker.ops.back().line);
  return value;
}

double shareAdded(double value, double base) { return base > 0 ? (value - base) / base : 0; }

PointReport describePoint(Forecast &forecast, const Point &point, const Costs::Total &base) {
  const std::shared_ptr<const Schedule> schedule = forecast.scheduleAt(point);
  const auto gemms = std::ranges::count_if(schedule->backward.tasks, [&](const Task &task) {
    const format::StepT &step = *forecast.scheduler.flow.plan.steps[task.step];
    return step.phase == format::Phase::Forward && step.work.AsGemm();
  });
  return {point.bytes, forecast.savedBytesAt(point), gemms,
          shareAdded(point.total.flops, base.flops), shareAdded(point.total.work, base.work)};
}

} // namespace

Account::Account(const compiler::Explanation &explanation, const MemoryOptions &options,
                 std::optional<int> ranks, const ShardingOptions &sharding,
                 bool asCloseAsPossible) {
  const std::unique_ptr<ShardedPlan> sharded =
      ranks ? std::make_unique<ShardedPlan>(*explanation.target, 0, *ranks, sharding) : nullptr;
  Forecast forecast = sharded ? Forecast(*sharded, explanation.dims, options)
                              : Forecast(*explanation.target, explanation.dims, options.checkpoint);
  const Flow &flow = forecast.scheduler.flow;
  std::optional<std::size_t> budget = options.budget;
  if (budget && asCloseAsPossible)
    budget = std::max(*budget, forecast.curve().back().bytes);
  const Point &point = forecast.choose(budget);
  chosen = &point - forecast.curve().data();

  const std::shared_ptr<const Schedule> schedule = forecast.scheduleAt(point);
  steps = listSteps(explanation, forecast, *schedule, sharded.get(), options);
  for (const BufferId id : forecast.savedAt(point))
    kept.push_back(describeValue(explanation, flow, id));
  BufferSet isListed(flow.bufferCount());
  for (const std::uint32_t write : schedule->backward.writes)
    if (const BufferId id = flow.writes[write].buffer; flow.canRedo(id) && !isListed[id]) {
      isListed[id] = true;
      redone.push_back(describeValue(explanation, flow, id));
    }
  const Costs::Total base =
      forecast.costs.totalOf(orderTraining(flow, flow.allowedBy(Checkpoint::None)));
  for (const Point &each : forecast.curve())
    curve.push_back(describePoint(forecast, each, base));
}

} // namespace f8c::cli
