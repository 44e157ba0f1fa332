#include "runtime/Overflow.h"

#include "lib/support/Fail.h"
#include "runtime/Bindings.h"

namespace f8c::runtime {
namespace {

float *checkFlag(const Device &device, const TensorView &flag) {
  if (flag.isAbsent())
    fail("expected a tensor for the overflow flag, but got none");
  if (flag.dtype != DType::F32 || flag.shape.elements() != 1 || flag.device != device.id())
    fail("expected the overflow flag to be one f32 on {}, but got {} {} on {}",
         toString(device.id()), nameOf(flag.dtype), toString(flag.shape), toString(flag.device));
  if (!flag.data || reinterpret_cast<std::uintptr_t>(flag.data) % sizeof(float) != 0)
    fail("expected the overflow flag to point at an f32, but got the address {}", flag.data);
  return static_cast<float *>(flag.data);
}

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

// The amaxes of a step would come free, but they miss a gradient that overflows in a GEMM or a sum,
// and most are not taken under a static or wide recipe. So the gradients are read. The flag holds
// the bits of their amax meanwhile, which ranks can join like any other.
void findOverflow(SharedState &shared, const TensorView &flag, const OverflowOptions &options) {
  Stream stream = options.stream;
  const Use use = shared.useOf(stream);
  auto *amax = reinterpret_cast<int *>(checkFlag(shared.device, flag));
  const JobKernels &kernels = shared.jobKernels(stream);
  if (shared.sharding) {
    shared.sharding->checkGradientsAreFinished();
    shared.sharding->settle();
  }
  thread_local std::vector<MeasureJob> jobs;
  jobs.clear();
  shared.gradients.forEachCurrent(shared.isInCallersGraph(use), [&](const TensorView &view) {
    if (view.shape.elements() > 0)
      addJobs(jobs, amax, withStrides(view), 0, static_cast<const std::byte *>(view.data));
  });

  if (options.accumulate)
    kernels.convertFlag(amax, /*toAmax=*/true, stream);
  else
    backendOf(shared.device).zero(amax, sizeof(int), stream);
  kernels.measure(jobs, stream);
  if (shared.sharding) {
    Transport &transport = shared.sharding->tools.transport;
    transport.follow(stream);
    const Collective all{Collective::Kind::AllReduce, amax, amax, 1};
    transport.await(transport.start({&all, 1}, "looks for an overflow", nullptr), stream);
    transport.poisonOnFailure({&flag, 1}, stream);
  }
  kernels.convertFlag(amax, /*toAmax=*/false, stream);
}

void discardAmaxes(const Device &device, const ScalingState &state, const EndStepOptions &options,
                   const std::function<const JobKernels &()> &kernels) {
  const float *flag = options.discardIf.isAbsent() ? nullptr : checkFlag(device, options.discardIf);
  if (flag || options.discard)
    kernels().spoilRecords(state.historyTable(), options.discard ? nullptr : flag, options.stream);
}

} // namespace f8c::runtime
