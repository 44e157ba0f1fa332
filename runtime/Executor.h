#pragma once

#include "f8c/Module.h"
#include "runtime/Backend.h"
#include "runtime/Schedule.h"

#include <deque>

namespace f8c::runtime {

class Inspector;

/// One run of one phase: the sizes, and the memory of each buffer that is not the executor's.
struct Call {
  explicit Call(const format::PlanT &plan);

  /// Forgets all of it, and keeps its own memory.
  void reset(format::Phase phase, const std::optional<Dims> &capacity = {});
  void supply(BufferId id, void *address, bool accumulate = false);

  Request request;
  std::vector<void *> addresses;
  /// Set if the call goes into a numerics report.
  Inspector *inspector = nullptr;
};

/// A module loaded on a device. It runs just the steps that a call's buffers need, so training,
/// inference and any choice of gradients use the same kernels.
class Executor {
public:
  /// Of the module's artifact, or of the one in it that is for reports. Throws if that was not
  /// compiled for the device.
  Executor(const Device &device, const Module &module, const format::ArtifactT &artifact);

  const format::PlanT &plan() const { return *program->target.plan; }

  /// It is valid until another is asked for.
  const Schedule &scheduleFor(const Request &request);
  /// `schedule` is that of the call's request, and `arena` has its `bytes`.
  void run(const Call &call, const Schedule &schedule, std::byte *arena, Stream stream);

private:
  std::size_t prepare(const format::StepT &step, const Request &request);
  void launch(const format::StepT &step, const Request &request, Stream stream);
  void multiply(const format::StepT &step, const Request &request, void *workspace, Stream stream);

  Device device;
  Module module;
  std::unique_ptr<Program> program;
  /// The latest few, newest first.
  std::deque<std::pair<Request, Schedule>> schedules;
  /// The current step's writes, then its reads, then its extents.
  std::vector<void *> refs;
};

} // namespace f8c::runtime
