#include "runtime/schedule/Forecast.h"

#include "lib/target/GemmRoute.h"
#include "runtime/ScalingState.h"
#include "runtime/shard/Sharding.h"

namespace f8c::runtime {
namespace {

WorkspaceRule workspaceRuleOf(const std::string &target) {
  if (target.starts_with("cpu"))
    return [cpu = createCpuBackend()](const GemmShape &shape) { return cpu->prepare(shape); };
  return [target](const GemmShape &shape) { return GemmRoute::best(shape, target).bytes; };
}

} // namespace

Forecast::Forecast(const format::TargetT &target, const Dims &dims, Checkpoint policy)
    : Forecast(target, dims, policy, Sharing::AsPolicySays, 0) {}

Forecast::Forecast(ShardedPlan &sharded, const Dims &dims, const MemoryOptions &options)
    : Forecast(sharded.target, dims, options.checkpoint, sharded.sharing(),
               Sharding::bytesFor(sharded, options.checkpoint, options.budget.has_value())) {}

Forecast::Forecast(const format::TargetT &target, const Dims &dims, Checkpoint policy,
                   Sharing sharing, std::size_t moreBytes)
    : scheduler(target, workspaceRuleOf(target.name), sharing), costs(scheduler.flow, dims),
      extents{dims}, candidates(scheduler.candidatesFor(policy, extents, /*search=*/true)),
      points(findCurve(std::array{Demand{*candidates}})) {
  const std::size_t state = ScalingState::bytesFor(*target.plan);
  for (Point &point : points)
    point.bytes += state + moreBytes;
}

const Point &Forecast::choose(std::optional<std::size_t> budget) const {
  for (const Point &point : points)
    if (point.bytes <= budget.value_or(SIZE_MAX))
      return point;
  failOverBudget(budget.value_or(0), points.back().bytes);
}

std::shared_ptr<const Schedule> Forecast::scheduleAt(const Point &point) {
  return scheduler.scheduleFor((*candidates)[point.choices.front()].keep, extents);
}

std::vector<BufferId> Forecast::savedAt(const Point &point) {
  const std::shared_ptr<const Schedule> schedule = scheduleAt(point);
  std::vector<BufferId> ids;
  for (BufferId id = 0; id < schedule->kept.size(); ++id)
    if (schedule->kept[id] ||
        (schedule->borrowed[id] && scheduler.flow.roleOf(id) == format::Role::Argument))
      ids.push_back(id);
  return ids;
}

std::size_t Forecast::savedBytesAt(const Point &point) {
  std::size_t bytes = 0;
  for (const BufferId id : savedAt(point))
    bytes += byteSize(*scheduler.flow.plan.buffers[id], extents.dims);
  return bytes;
}

} // namespace f8c::runtime
