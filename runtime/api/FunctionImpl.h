#pragma once

#include "f8c/Function.h"
#include "lib/plan/WeightCasts.h"
#include "runtime/exec/Executable.h"

#include <map>
#include <mutex>

namespace f8c {

/// What a function shares with those that `fitBudget` derives from it.
class LoadedFunction {
public:
  LoadedFunction(const Device &device, const Module &module, const FunctionSettings &settings);

  const FunctionSettings settings;
  /// The casts that calls are given, by the position of their parameter, and the `hashFormat` of
  /// each.
  std::map<std::size_t, CastPair> given;
  std::map<const WeightCast *, std::uint64_t> formats;
  /// The module's plan without the work that makes those casts.
  Plan rest;
  runtime::Executable executable;

  /// Guards the scheduler and `derived`.
  std::mutex mutex;
  /// The `Function::Impl` of each save set that a budget has chosen, while anyone holds it.
  std::map<std::pair<BufferSet, bool>, std::weak_ptr<void>> derived;

private:
  const Plan &takeCasts(const Plan &whole);
};

/// A loaded function with one choice of what its tapes save.
class Function::Impl {
public:
  Impl(std::shared_ptr<LoadedFunction> owner, runtime::SaveSet saved);

  /// Runs one pass, and puts the module's name before any error of f8c's.
  void run(runtime::PassKind kind, const runtime::CallTensors &tensors, std::span<std::byte> tape,
           const FunctionOptions &options);
  /// Throws if there is no port at `index`.
  BufferId portAt(const std::vector<Port> &ports, std::string_view what, std::size_t index) const;

  const std::shared_ptr<LoadedFunction> loaded;
  runtime::Executable &executable = loaded->executable;
  const Plan &plan = executable.plan;
  const std::string &name = executable.module.name();
  const runtime::SaveSet saved;
  /// A schedule for one token, with no GEMM planned. What a schedule saves and borrows is the same
  /// at every size.
  const runtime::Schedule outline{
      executable.scheduler.graph,
      runtime::Sizes(executable.scheduler.graph, {plan.dimsForTokens(1)},
                     {.workspaceOf = [](const GemmShape &) { return 0; }}),
      planTraining(executable.scheduler.graph, saved->values, saved->joins)};
  const TapeSize tapeSize = findTapeSize();

private:
  TapeSize findTapeSize() const;
  /// Checks the tensors, and fills in the call's dimensions.
  void check(runtime::Invocation &call, const runtime::CallTensors &tensors) const;
  void supplyCasts(runtime::Invocation &call, std::span<const CastViews> casts) const;
  std::shared_ptr<const runtime::Schedule> scheduleFor(const runtime::Invocation &call);

  BufferSet isReadInForward = BufferSet(plan.buffers.size(), true);
};

} // namespace f8c
