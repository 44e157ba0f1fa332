#pragma once

#include "runtime/SharedState.h"

namespace f8c::runtime {

/// Throws unless `view` has the type, device and shape of `buffer`. It fills in the dimensions
/// that it is the first to give.
void checkView(const format::BufferT &buffer, const TensorView &view, DeviceId device, Dims &dims);

/// Gives a call the caller's views and its scratch memory, and runs it. Kernels take packed,
/// aligned buffers, so any other view passes through a copy.
class Bindings {
public:
  Bindings(SharedState &shared, Call &call, const Use &use, Stream stream)
      : shared(shared), call(call), use(use), stream(stream) {}

  void read(BufferId id, const TensorView &view);
  void write(BufferId id, const TensorView &view, bool accumulate = false);
  void readZeros(BufferId id, std::size_t bytes);

  void run(Executor &executor);

private:
  /// Supplies a packed stand-in for `view` and returns it, or supplies `view` and returns nothing.
  std::optional<TensorView> supply(BufferId id, const TensorView &view, bool accumulate);
  void *stage(std::size_t bytes);

  SharedState &shared;
  Backend &backend = shared.device.backend();
  Call &call;
  const Use use;
  Stream stream;
  std::vector<Pool::Lease> leases;
  /// Each view, and its stand-in.
  std::vector<std::pair<TensorView, TensorView>> outputs;
};

} // namespace f8c::runtime
