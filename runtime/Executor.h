#pragma once

#include "f8c/Module.h"
#include "runtime/Call.h"
#include "runtime/hal/Backend.h"
#include "runtime/schedule/Scheduler.h"
#include "runtime/shard/ShardedPlan.h"

namespace f8c::runtime {

class Sharding;

/// A module loaded on a device. It runs just the writes that a call needs, so training, inference,
/// recomputation and any choice of gradients use the same kernels.
class Executor {
public:
  /// Of the module's artifact, or of the one in it that is for reports. Throws if that was not
  /// compiled for the device.
  Executor(const Device &device, const Module &module, const format::ArtifactT &artifact,
           const Sharding *sharding = nullptr, Sharing sharing = Sharing::AsPolicySays);

  const format::PlanT &plan() const { return scheduler.flow.plan; }

  /// Goes from what the call wants to all that it needs.
  void select(Call &call, const Schedule &schedule) const;
  /// After `select`: whether any task that will run reads the buffer.
  bool reads(const Call &call, const Schedule &schedule, BufferId id) const;
  /// After `select`: what a task costs, with the writes that are on.
  Effort effortOf(const Call &call, const Pass &pass, const Task &task) const;
  /// After `select`. The regions have the schedule's sizes.
  void run(const Call &call, const Schedule &schedule, const ByRegion<std::byte *> &regions,
           Stream stream);
  /// One launch of the plan, with the rows of each part. `arguments` has its refs and extents.
  void launch(std::uint32_t step, std::vector<void *> &arguments,
              std::span<const std::int64_t> rows, std::uint64_t accumulate, Stream stream);

private:
  bool runs(const Call &call, const Pass &pass, const Task &task) const;
  void launch(std::uint32_t index, const Call &call, Stream stream);
  void multiply(const GemmShape &shape, void *workspace, GemmWatcher watcher, Stream stream);

  Device device;
  Module module;
  std::unique_ptr<Program> program;

public:
  /// Null on one device. Otherwise it has the plan that calls run.
  const std::unique_ptr<ShardedPlan> sharded;
  Scheduler scheduler;
};

} // namespace f8c::runtime
