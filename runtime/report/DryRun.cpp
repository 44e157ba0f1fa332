#include "runtime/report/DryRun.h"

#include "runtime/fsdp/Sharding.h"

namespace f8c::runtime {

GemmRules gemmRulesOf(const TargetInfo &target) {
  if (target.isGpu())
    return GemmRules::ofGpu(target);
  return {.workspaceOf = std::bind_front(&Backend::prepare, createCpuBackend())};
}

DryRun::DryRun(const Plan &plan, ShardedPlan *sharded, const Dims &dims,
               const MemoryOptions &options, GemmRules rules)
    : scheduler(plan, std::move(rules),
                sharded ? ShardedPlan::castPolicyFor(sharded->options) : CastPolicy::Save),
      costs(scheduler.graph, dims, scheduler.rules), size{dims},
      candidates(scheduler.candidatesFor(options.checkpoint, size, /*search=*/true)),
      points(findParetoFrontier(std::array{Demand{*candidates}})) {
  const std::size_t fixed =
      ScalingStore::bytesFor(plan) +
      (sharded ? Sharding::bytesFor(*sharded, options.checkpoint, options.budget.has_value()) : 0);
  for (Point &point : points)
    point.bytes += fixed;
}

const Point &DryRun::choose(std::optional<std::size_t> budget) const {
  for (const Point &point : points)
    if (point.bytes <= budget.value_or(SIZE_MAX))
      return point;
  failOverBudget(budget.value_or(0), points.back().bytes);
}

std::shared_ptr<const Schedule> DryRun::scheduleAt(const Point &point) {
  return scheduler.scheduleFor((*candidates)[point.choices.front()].saved, size);
}

std::vector<BufferId> DryRun::savedAt(const Point &point) {
  const std::shared_ptr<const Schedule> schedule = scheduleAt(point);
  std::vector<BufferId> ids;
  for (BufferId id = 0; id < schedule->saved.size(); ++id)
    if (schedule->saved[id] ||
        (schedule->borrowed[id] && scheduler.graph.roleOf(id) == Role::Argument))
      ids.push_back(id);
  return ids;
}

std::size_t DryRun::savedBytesAt(const Point &point) {
  std::size_t bytes = 0;
  for (const BufferId id : savedAt(point))
    bytes += scheduler.graph.plan.buffers[id].bytesAt(size.dims);
  return bytes;
}

} // namespace f8c::runtime
