#pragma once

#include "f8c/Layer.h"
#include "runtime/SharedState.h"
#include "runtime/alias/Borrows.h"

namespace f8c {
namespace runtime {

/// One of a module's two plans, as a layer runs it. Both give the layer's ports the same numbers.
struct Variant {
  Variant(SharedState &shared, const Module &module, const format::ArtifactT &artifact,
          std::shared_ptr<Ledger> ledger, std::uint64_t layer)
      : executor(shared.executorFor(module, artifact)),
        memory(shared, std::move(ledger), executor->scheduler, layer), call(executor->plan()) {}

  const std::shared_ptr<Executor> executor;
  LayerMemory memory;
  Call call;
};

} // namespace runtime

struct Tape::Impl : runtime::SharedOwner {
  using SharedOwner::SharedOwner;
  ~Impl() { lockToTheEnd(); }

  /// Throws if it is null.
  static void check(const Impl *tape);
  /// Throws unless there is an argument at `index`.
  BufferId argumentAt(std::size_t index) const;
  /// An absent view drops the argument.
  void setArgument(std::size_t index, const TensorView &view);
  /// Lets go of all that is on the device.
  void clear();

  std::uint64_t step = 0;
  runtime::Extents extents;
  /// Absent once dropped.
  std::vector<TensorView> arguments;
  /// Where each parameter was during the forward call.
  std::vector<const void *> parameters;
  std::shared_ptr<runtime::Variant> variant;
  runtime::TapeMemory memory;
  runtime::Borrows borrows;
  /// What backward gathers, if the weights are sharded.
  const runtime::Gather *gather = nullptr;
  /// Set if its forward call was reported.
  std::unique_ptr<runtime::Inspector> inspector;
};

} // namespace f8c
