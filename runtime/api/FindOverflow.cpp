#include "lib/support/Fail.h"
#include "lib/support/Shape.h"
#include "runtime/alias/Disjoint.h"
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

/// Until the last launch, the flag holds the bits of the gradients' amax, which the ranks can
/// all-reduce like any other. So this pass needs no memory.
void searchByAmax(Context::Impl &context, std::span<const TensorView> gradients,
                  const TensorView &flag, const OverflowOptions &options) {
  Backend &backend = backendOf(context.device);
  auto *amax = static_cast<int *>(flag.data);
  thread_local std::vector<MeasureJob> jobs;
  jobs.clear();
  for (const TensorView &view : gradients)
    addJobs(jobs, amax, withStrides(view), 0, static_cast<const std::byte *>(view.data));
  if (options.accumulate)
    backend.builtins().convertFlag(amax, /*toAmax=*/true, options.stream);
  else
    backend.zero(amax, sizeof(int), options.stream);
  backend.builtins().measure(jobs, options.stream);
  if (context.sharding)
    context.sharding->allReduceAmax(flag, options.stream);
  backend.builtins().convertFlag(amax, /*toAmax=*/false, options.stream);
}

SquaresJob squaresJobFor(const TensorView &view, std::int64_t firstTile) {
  static_assert(SquaresJob::maxRank == Shape::maxRank);
  const Shape strides = withStrides(view).strides;
  SquaresJob job{.from = view.data,
                 .count = view.shape.elements(),
                 .sizes = {},
                 .strides = {},
                 .firstSlot = static_cast<int>(firstTile % SquaresJob::slots),
                 .type = view.dtype,
                 .isPacked = strides == packedStrides(view.shape)};
  std::ranges::fill(job.sizes, 1);
  std::ranges::copy(view.shape, job.sizes);
  std::ranges::copy(strides, job.strides);
  return job;
}

/// Allocates the slots, this rank's `NormPart`, and one for each rank.
void provideNormMemory(Context::Impl &context, const Submission &submission) {
  if (context.normMemory)
    return;
  if (submission.capture)
    fail("a captured call cannot allocate; call findOverflow with a norm once before the capture");
  const int ranks = context.sharding ? context.sharding->communicator().size : 0;
  context.normMemory =
      std::make_shared<BudgetedAllocator>(context.device, BudgetedAllocator::noLimit,
                                          context.callersAllocator)
          ->allocate((SquaresJob::slots * sizeof(double)) + ((1 + ranks) * sizeof(NormPart)));
  ++context.memory.allocator->allocations;
}

/// The sum of the squares is finite exactly if all gradients are, so one pass gives both results.
void searchBySquares(Context::Impl &context, std::vector<TensorView> &gradients,
                     const TensorView &flag, const OverflowOptions &options) {
  makeDisjoint(gradients);
  thread_local std::vector<SquaresJob> jobs;
  jobs.clear();
  for (std::int64_t tiles = 0; const TensorView &view : gradients)
    if (!view.isAbsent())
      tiles += jobs.emplace_back(squaresJobFor(view, tiles)).tiles();

  const BuiltinKernels &kernels = backendOf(context.device).builtins();
  auto *slots = static_cast<double *>(context.normMemory.get());
  auto *own = reinterpret_cast<NormPart *>(slots + SquaresJob::slots);
  FinishNormJob finish{.parts = own,
                       .norm = static_cast<float *>(options.norm.data),
                       .flag = static_cast<float *>(flag.data),
                       .ranks = 1};
  kernels.sumSquares(jobs, slots, options.accumulate ? finish.flag : nullptr, own, options.stream);
  if (context.sharding) {
    context.sharding->gatherNormParts(own + 1, own, options.stream);
    finish.parts = own + 1;
    finish.ranks = context.sharding->communicator().size;
  }
  kernels.finishNorm(finish, options.stream);
  if (context.sharding)
    context.sharding->communicator().poisonOnFailure({&options.norm, 1}, options.stream);
}

void checkNormView(DeviceId device, const TensorView &norm, const TensorView &flag) {
  if (norm.dtype != DType::F32 || norm.shape.elements() != 1 || norm.device != device)
    fail("expected the norm to be one f32 on {}, but got {} {} on {}", toString(device),
         nameOf(norm.dtype), toString(norm.shape), toString(norm.device));
  if (!norm.data || reinterpret_cast<std::uintptr_t>(norm.data) % sizeof(float) != 0)
    fail("expected the norm to point at an f32, but got the address {}", norm.data);
  if (norm.data == flag.data)
    fail("expected the norm and the overflow flag to be different f32s");
}

void checkOwnGradients(DeviceId device, std::span<const TensorView> views, std::string_view list) {
  for (std::size_t index = 0; const TensorView &view : views) {
    if (view.isAbsent())
      fail("expected a tensor for {}[{}], but got none", list, index);
    const bool isWide =
        view.dtype == DType::F32 || view.dtype == DType::F16 || view.dtype == DType::BF16;
    if (!isWide || view.device != device)
      fail("expected {}[{}] to be f32, f16 or bf16 on {}, but got {} on {}", list, index,
           toString(device), nameOf(view.dtype), toString(view.device));
    if (view.strides.rank() != 0 && view.strides.rank() != view.shape.rank())
      fail("expected {}[{}] to have {} strides, but got {}", list, index, view.shape.rank(),
           view.strides.rank());
    if (view.shape.elements() > 0 &&
        (!view.data || reinterpret_cast<std::uintptr_t>(view.data) % sizeOf(view.dtype) != 0))
      fail("expected {}[{}] to point at an element, but got the address {}", list, index,
           view.data);
    ++index;
  }
}

} // namespace

// This reads the gradients. The casts' amaxes would cost nothing, but they miss an overflow in a
// GEMM or a sum, and a static or wide recipe has few of them.
void Context::findOverflow(const TensorView &flag, const OverflowOptions &options) {
  const auto lock = alive(impl).mutex.lock();
  const Submission submission = impl->submissionOn(options.stream);
  const bool wantsNorm = !options.norm.isAbsent();
  checkOverflowFlag(impl->device.id(), flag);
  if (wantsNorm)
    checkNormView(impl->device.id(), options.norm, flag);
  checkOwnGradients(impl->device.id(), options.gradients, "OverflowOptions::gradients");
  checkOwnGradients(impl->device.id(), options.replicated, "OverflowOptions::replicated");
  impl->loadBuiltins(options.stream);
  if (wantsNorm)
    provideNormMemory(*impl, submission);
  if (impl->sharding) {
    impl->sharding->checkGradientsAreFinished();
    impl->sharding->agreeOnLayers();
  }

  thread_local std::vector<TensorView> gradients;
  gradients.clear();
  auto add = [](const TensorView &view) {
    if (view.shape.elements() > 0)
      gradients.push_back(view);
  };
  impl->gradients.forEachCurrent(submission.isInCallersGraph, add);
  std::ranges::for_each(options.gradients, add);
  if (!impl->sharding || impl->sharding->communicator().rank == 0)
    std::ranges::for_each(options.replicated, add);

  if (wantsNorm)
    searchBySquares(*impl, gradients, flag, options);
  else
    searchByAmax(*impl, gradients, flag, options);
}

} // namespace f8c
