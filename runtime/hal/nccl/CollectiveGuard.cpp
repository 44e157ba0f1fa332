#include "runtime/hal/nccl/CollectiveGuard.h"

#include "lib/support/Shape.h"

#include <bit>

namespace f8c::runtime::cuda {
namespace {

static_assert(PoisonTargets::maxRank == Shape::maxRank + 1);

f8c::cuda::Source guardSource() {
  return {
#include "runtime/hal/nccl/CollectiveGuard.inc"
  };
}

PoisonTargets::Target targetOf(const TensorView &view) {
  const auto words = static_cast<std::int64_t>(sizeOf(view.dtype) / 2);
  const Shape strides = view.strides.rank() > 0 ? view.strides : packedStrides(view.shape);
  PoisonTargets::Target target{
      static_cast<unsigned short *>(view.data), view.shape.elements() * words, 1, {words}, {1}};
  for (std::size_t axis = view.shape.rank(); axis-- > 0; ++target.rank) {
    target.sizes[target.rank] = view.shape[axis];
    target.strides[target.rank] = strides[axis] * words;
  }
  return target;
}

} // namespace

CollectiveGuard::CollectiveGuard(const Gpu &gpu, int rank, int size, CUstream stream)
    : gpu(gpu), rank(rank), size(size), stream(stream), module(gpu.compile(guardSource())),
      castKernel(gpu.find(module.get(), "f8c_cast_ballot")),
      countKernel(gpu.find(module.get(), "f8c_count_ballots")),
      poisonKernel(gpu.find(module.get(), "f8c_poison")),
      memory(gpu.allocate((size + 1) * sizeof(Ballot))),
      pinned(gpu.allocateOnHost(sizeof(GuardState))) {
  *state() = {};
  gpu.call("clear memory", gpu.driver.fill, std::bit_cast<CUdeviceptr>(memory.get()), 0,
           (size + 1) * sizeof(Ballot), stream);
  // Wait for the fill, since `poison` reads the failure flag on other streams.
  gpu.call("finish its work", gpu.driver.synchronizeStream, stream);
}

void CollectiveGuard::cast(std::uint64_t hash) {
  own = {hash, own.number + 1};
  gpu.launchWith(castKernel, 1, stream, ballots() + rank, own, hasFailed(), state());
}

void CollectiveGuard::count() {
  gpu.launchWith(countKernel, 1, stream, ballots(), size, rank, own, hasFailed(), state());
}

void CollectiveGuard::poison(std::span<const TensorView> views, CUstream on) const {
  PoisonTargets targets{};
  auto launch = [&] {
    // A small grid exits sooner when nothing has failed, and speed after a failure does not matter.
    gpu.launchWith(poisonKernel, std::min(gpu.multiprocessors, 16), on, targets, hasFailed());
    targets.count = 0;
  };
  for (const TensorView &view : views) {
    if (view.isAbsent() || view.shape.elements() == 0)
      continue;
    targets.at[targets.count++] = targetOf(view);
    if (targets.count == PoisonTargets::capacity)
      launch();
  }
  if (targets.count > 0)
    launch();
}

void CollectiveGuard::noteAbort() { std::atomic_ref(state()->isAborted) = 1; }

std::optional<CollectiveGuard::Failure> CollectiveGuard::failure() const {
  const unsigned verdict = std::atomic_ref(state()->verdict);
  if (verdict == GuardState::sound)
    return std::nullopt;
  return Failure{(verdict & GuardState::otherCall) != 0,
                 static_cast<int>(verdict >> GuardState::rankShift),
                 std::atomic_ref(state()->number) - Ballot::mark};
}

} // namespace f8c::runtime::cuda
