#pragma once

#include "runtime/Executor.h"

namespace f8c::runtime {

/// Throws unless `view` has the type, device and shape of `buffer`. It fills in the dimensions
/// that it is the first to give.
void checkView(const format::BufferT &buffer, const TensorView &view, DeviceId device, Dims &dims);

/// Hands the caller's views to a call. Kernels take packed, aligned buffers, so any other view
/// passes through a copy.
class Bindings {
public:
  Bindings(Backend &backend, Pool &pool, Call &call, Stream stream)
      : backend(backend), pool(pool), call(call), stream(stream) {}

  void read(BufferId id, const TensorView &view);
  void write(BufferId id, const TensorView &view, bool accumulate = false);
  void readZeros(BufferId id, std::size_t bytes);

  /// Copies out what was written; call it after the run.
  void finish();

private:
  /// Supplies a packed stand-in for `view` and returns it, or supplies `view` and returns nothing.
  std::optional<TensorView> supply(BufferId id, const TensorView &view, bool accumulate);

  Backend &backend;
  Pool &pool;
  Call &call;
  Stream stream;
  std::vector<Pool::Lease> leases;
  /// Each view, and its stand-in.
  std::vector<std::pair<TensorView, TensorView>> outputs;
};

} // namespace f8c::runtime
