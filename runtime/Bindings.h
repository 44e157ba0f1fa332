#pragma once

#include "runtime/PortChecker.h"
#include "runtime/SharedState.h"

namespace f8c::runtime {

/// With those of a packed tensor, if it has none.
TensorView withStrides(TensorView view);
/// Whether a kernel can take it as it is.
bool isUsableInPlace(const TensorView &view);

/// Gives a call the caller's views and its scratch memory, and runs it. Kernels take packed,
/// aligned buffers, so any other view passes through a copy.
class Bindings {
public:
  Bindings(Backend &backend, Executor &executor, Call &call, const Schedule &schedule)
      : backend(backend), executor(executor), call(call), schedule(schedule) {}

  void read(BufferId id, const TensorView &view);
  /// The call wants it.
  void write(BufferId id, const TensorView &view, bool accumulate = false);
  /// Gives a buffer of the caller's memory that starts out as zeros.
  void standIn(BufferId id);
  /// An absent one is zero.
  void readGradient(const Port &port, const TensorView &view);
  /// An absent one is not wanted.
  void writeGradient(const Port &port, const Gradient &gradient);

  /// Checks for overlaps, and takes all the memory that the call needs. Until `run`, nothing has
  /// changed.
  void allocate(SharedState &shared, const Use &use);
  /// The same from the caller, in one piece with any alignment.
  void borrow(const std::function<void *(std::size_t)> &lend);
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
  /// Throws if the call would write over another of its tensors, or one that a tape borrows.
  void refuseOverlaps();
  std::size_t copyBytes() const;
  void enqueue(ByRegion<std::byte *> regions, Stream stream);

  Backend &backend;
  Executor &executor;
  Call &call;
  const Schedule &schedule;
  std::vector<Copy> copies;
  /// Of a pool, or borrowed.
  Pool::Lease staging, scratch;
  /// Set if other streams may take that memory over.
  std::shared_ptr<Fence> fence;
};

} // namespace f8c::runtime
