#pragma once

/// Runs one pass of a plan on the memory, weights and scaling state that it is given.
///
/// `Function` and `Layer` both run through here. A call resets an `Invocation`, checks its tensors,
/// binds them with a schedule, finds memory for that schedule, and calls `Executable::run`. Nothing
/// on the device changes before that last step, so a call that is refused has had no effect. This
/// folder allocates no device memory and takes no lock.

#include "f8c/Module.h"
#include "runtime/exec/Invocation.h"
#include "runtime/schedule/Scheduler.h"

namespace f8c::runtime {

/// Returns the plan to run in place of a loaded one. It must outlive the executable.
using PlanRewrite = std::function<const Plan &(const Plan &)>;

struct ExecutableOptions {
  CastPolicy castPolicy = CastPolicy::Save;
  /// Loads the module's plan for numerics reports, in place of its fast one.
  bool forReports = false;
  PlanRewrite rewrite = nullptr;
};

/// A module loaded on a device. It runs only the writes that a call needs, so training, inference,
/// recomputation and any choice of gradients use the same kernels.
class Executable {
public:
  /// Throws if the module was not compiled for the device.
  Executable(const Device &device, const Module &module, const ExecutableOptions &options = {});

  Invocation makeInvocation(PassKind kind = PassKind::Forward) const {
    return {scheduler.graph, *program, device.id(), kind};
  }

  /// Throws if `stream` is being captured and the plan `hasRouting`.
  void refuseCapture(Stream stream) const;

  /// Counts the passes with routing that this thread has run, of any executable.
  static std::uint64_t routedPassesOnThread();

  /// Puts a bound call on `stream`. The regions have the sizes in its schedule, and `staging` has
  /// `Invocation::stagingBytes`. Any number of threads may run their own calls at once.
  void run(Invocation &call, const ByRegion<std::byte *> &regions, std::byte *staging,
           Stream stream) const;

  const Device device;
  const Module module;
  const std::unique_ptr<Program> program;
  const Plan &plan;
  Scheduler scheduler;
  /// Whether the host has to see a routing during each call, which therefore cannot be captured.
  const bool hasRouting = plan.hasRouting();

private:
  void runSteps(Invocation &call, const ByRegion<std::byte *> &regions, Stream stream) const;
  /// Runs the steps of the call's pass from `begin` up to `end`.
  void runRange(Invocation &call, const ByRegion<std::byte *> &regions, Stream stream,
                std::uint32_t begin, std::uint32_t end) const;
  /// Runs such a range once for each chunk of `loop`.
  void runLoop(Invocation &call, const ByRegion<std::byte *> &regions, Stream stream,
               const ChunkLoop &loop, std::uint32_t begin, std::uint32_t end) const;
  /// Zeroes some amaxes, as a step that a trace shows.
  void clear(const Invocation &call, void *amaxes, std::size_t bytes, Stream stream) const;
  void clearAmaxes(const Invocation &call, const ByRegion<std::byte *> &regions,
                   Stream stream) const;
};

} // namespace f8c::runtime
