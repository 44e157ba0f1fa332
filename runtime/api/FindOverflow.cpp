#include "lib/support/Shape.h"
#include "runtime/api/ContextImpl.h"

namespace f8c {

using namespace runtime;

namespace {

/// A job takes a matrix, so a view of higher rank may need one for each of its leading entries.
void addJobs(std::vector<MeasureJob> &jobs, int *amax, const TensorView &view, std::size_t axis,
             const std::byte *first) {
  const std::size_t rank = view.shape.rank();
  std::int64_t rows = 1;
  bool isMatrix = true;
  for (std::size_t inner = axis; inner + 1 < rank; ++inner) {
    rows *= view.shape[inner];
    isMatrix &=
        inner + 2 == rank || view.strides[inner] == view.strides[inner + 1] * view.shape[inner + 1];
  }
  if (isMatrix)
    return jobs.push_back({amax, first, rows, rank > 0 ? view.shape[rank - 1] : 1,
                           rank > 1 ? view.strides[rank - 2] : 0,
                           rank > 0 ? view.strides[rank - 1] : 1, 0, view.dtype});
  const std::int64_t bytes = view.strides[axis] * static_cast<std::int64_t>(sizeOf(view.dtype));
  for (std::int64_t index = 0; index < view.shape[axis]; ++index)
    addJobs(jobs, amax, view, axis + 1, first + (index * bytes));
}

} // namespace

// This reads the gradients. The casts' amaxes would cost nothing, but they miss an overflow in a
// GEMM or a sum, and a static or wide recipe has few of them. Until the last launch, the flag holds
// the bits of the gradients' amax, which the ranks can all-reduce like any other.
void Context::findOverflow(const TensorView &flag, const OverflowOptions &options) {
  const auto lock = alive(impl).mutex.lock();
  Stream stream = options.stream;
  const Submission submission = impl->submissionOn(stream);
  auto *amax = reinterpret_cast<int *>(checkOverflowFlag(impl->device.id(), flag));
  Backend &backend = backendOf(impl->device);
  impl->loadBuiltins(stream);
  if (impl->sharding) {
    impl->sharding->checkGradientsAreFinished();
    impl->sharding->agreeOnLayers();
  }

  thread_local std::vector<MeasureJob> jobs;
  jobs.clear();
  impl->gradients.forEachCurrent(submission.isInCallersGraph, [&](const TensorView &view) {
    if (view.shape.elements() > 0)
      addJobs(jobs, amax, withStrides(view), 0, static_cast<const std::byte *>(view.data));
  });
  if (options.accumulate)
    backend.builtins().convertFlag(amax, /*toAmax=*/true, stream);
  else
    backend.zero(amax, sizeof(int), stream);
  backend.builtins().measure(jobs, stream);
  if (impl->sharding)
    impl->sharding->allReduceAmax(flag, stream);
  backend.builtins().convertFlag(amax, /*toAmax=*/false, stream);
}

} // namespace f8c
