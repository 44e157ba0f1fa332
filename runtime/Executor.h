#pragma once

#include "f8c/Module.h"
#include "runtime/Backend.h"
#include "runtime/Call.h"
#include "runtime/schedule/Scheduler.h"

namespace f8c::runtime {

/// A module loaded on a device. It runs just the writes that a call needs, so training, inference,
/// recomputation and any choice of gradients use the same kernels.
class Executor {
public:
  /// Of the module's artifact, or of the one in it that is for reports. Throws if that was not
  /// compiled for the device.
  Executor(const Device &device, const Module &module, const format::ArtifactT &artifact);

  const format::PlanT &plan() const { return scheduler.flow.plan; }

  /// Goes from what the call wants to all that it needs.
  void select(Call &call, const Schedule &schedule) const;
  /// After `select`: whether any task that will run reads the buffer.
  bool reads(const Call &call, const Schedule &schedule, BufferId id) const;
  /// After `select`. The regions have the schedule's sizes.
  void run(const Call &call, const Schedule &schedule, const ByRegion<std::byte *> &regions,
           Stream stream);

private:
  bool runs(const Call &call, const Pass &pass, const Task &task) const;
  void launch(const format::StepT &step, const Call &call, Stream stream);
  void multiply(const format::StepT &step, const Call &call, void *workspace, Stream stream);

  Device device;
  Module module;
  std::unique_ptr<Program> program;
  /// The current step's writes, then its reads, then its extents.
  std::vector<void *> refs;

public:
  Scheduler scheduler;
};

} // namespace f8c::runtime
