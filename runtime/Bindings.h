#pragma once

#include "runtime/SharedState.h"

namespace f8c::runtime {

/// With those of a packed tensor, if it has none.
TensorView withStrides(TensorView view);
/// Whether a kernel can take it as it is.
bool isUsableInPlace(const TensorView &view);

/// Throws unless `view` has the type, device and shape of `buffer`. It fills in the dimensions
/// that it is the first to give.
void checkView(const format::BufferT &buffer, const TensorView &view, DeviceId device, Dims &dims);

/// Gives a call the caller's views and its scratch memory, and runs it. Kernels take packed,
/// aligned buffers, so any other view passes through a copy.
class Bindings {
public:
  Bindings(SharedState &shared, Executor &executor, Call &call, const Schedule &schedule)
      : shared(shared), executor(executor), call(call), schedule(schedule) {}

  void read(BufferId id, const TensorView &view);
  /// The call wants it.
  void write(BufferId id, const TensorView &view, bool accumulate = false);
  /// Gives a buffer of the caller's memory that starts out as zeros.
  void standIn(BufferId id);

  /// Takes all the memory that the call needs. Until `run`, nothing has changed.
  void allocate(const Use &use);
  /// `regions` has those of the tape, if there is one.
  void run(ByRegion<std::byte *> regions, Stream stream);

private:
  struct Copy {
    BufferId id;
    /// Absent for zeros.
    TensorView view;
    bool goesIn, goesOut;
    std::size_t bytes;
  };

  void bind(BufferId id, const TensorView &view, bool goesIn, bool goesOut);

  SharedState &shared;
  Executor &executor;
  Call &call;
  const Schedule &schedule;
  std::vector<Copy> copies;
  Pool::Lease staging, scratch;
};

} // namespace f8c::runtime
