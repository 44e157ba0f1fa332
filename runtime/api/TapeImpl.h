#pragma once

#include "f8c/Layer.h"
#include "runtime/alias/Borrows.h"
#include "runtime/api/ContextImpl.h"

namespace f8c {
namespace runtime {

/// One of a module's two plans, the fast one or the one for reports, as one layer runs it. Both
/// give the layer's ports the same numbers.
struct Variant {
  Variant(Context::Impl &context, const Module &module, bool forReports, std::uint64_t layer)
      : loaded(context.load(module, forReports)),
        memory(context.memory, forReports ? context.report->allocator : context.memory.allocator,
               executable.scheduler, layer) {}

  const std::shared_ptr<LoadedModule> loaded;
  Executable &executable = loaded->executable;
  LayerMemory memory;
  Invocation invocation = executable.makeInvocation();
};

} // namespace runtime

/// It must be destroyed under its context's mutex.
struct Tape::Impl {
  explicit Impl(std::shared_ptr<Context::Impl> context) : context(std::move(context)) {}

  /// Returns the tape. Throws if it is null.
  static Impl &check(const std::unique_ptr<Impl> &tape);
  /// Throws unless there is an argument at `index`.
  BufferId argumentAt(std::size_t index) const;
  /// An absent view drops the argument.
  void setArgument(std::size_t index, const TensorView &view);
  /// Releases all that the tape has on the device.
  void clear();

  const std::shared_ptr<Context::Impl> context;
  /// The training step that the tape was made in.
  std::uint64_t step = 0;
  runtime::CallSize size;
  /// An argument is absent once it is dropped.
  std::vector<TensorView> arguments;
  /// The address of each parameter during the forward call.
  std::vector<const void *> parameters;
  std::shared_ptr<runtime::Variant> variant;
  runtime::TapeMemory memory;
  runtime::Borrows borrows;
  mutable runtime::HostEnds ends;
  /// Set if the forward call was a part of a numerics report.
  std::unique_ptr<runtime::NumericsObserver> observer;
};

} // namespace f8c
