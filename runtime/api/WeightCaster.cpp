#include "f8c/WeightCaster.h"

#include "lib/support/Shape.h"
#include "runtime/api/CallersMemory.h"
#include "runtime/api/CastSelection.h"
#include "runtime/api/FunctionStateImpl.h"

namespace f8c {

using namespace runtime;

class WeightCaster::Impl {
public:
  Impl(const Device &device, const Module &module, std::size_t index)
      : index(index),
        executable(device, module, {.rewrite = std::bind_front(&Impl::keepCastsAlone, this)}) {}

  std::size_t bytesOf(BufferId id) const { return aligned(casts.buffers[id].bytesAt({})); }

  const std::size_t index;
  Plan casts;
  Executable executable;
  const CastSelection selection{executable.program->plan, index};
  const BufferSet isRead = casts.readsIn(Phase::Forward);
  /// The plan has no backward pass, so its schedule has no tape.
  const std::shared_ptr<const Schedule> schedule = executable.scheduler.scheduleFor(
      executable.scheduler.saveSetOf(Checkpoint::None), {casts.dimsForTokens(0)});

private:
  /// `selection` refuses an index that is out of range.
  const Plan &keepCastsAlone(const Plan &whole) {
    std::vector<std::vector<BufferId>> ofParameters = findCastBuffers(whole);
    ofParameters.emplace_back();
    casts = splitWeightCasts(whole, ofParameters[std::min(index, whole.parameters.size())]).casts;
    return casts;
  }
};

bool WeightCaster::canCast(const Module &module, std::size_t index) {
  const Plan &plan = artifactOf(module).targets.front().plan;
  return index < plan.parameters.size() && findCastPair(plan, index);
}

WeightCaster::WeightCaster(const Device &device, const Module &module, std::size_t index)
    : impl(std::make_shared<Impl>(device, module, index)) {}

std::size_t WeightCaster::castBytes(CastChoice choice) const {
  std::size_t bytes = 0;
  for (const CastSelection::Cast &cast : alive(impl).selection.select(choice))
    bytes += impl->bytesOf(cast.matrix) + impl->bytesOf(cast.scales);
  return bytes;
}

CastViews WeightCaster::cast(const TensorView &weight, CastChoice choice, bool records,
                             std::span<std::byte> to, const FunctionOptions &options) const {
  const Executable &executable = alive(impl).executable;
  const Plan &plan = impl->casts;
  checkBytes(executable.device, to, castBytes(choice), "memory for the casts");
  Invocation call = executable.makeInvocation(records ? PassKind::Forward : PassKind::Inference);
  call.size.dims = plan.dimsForTokens(0);
  call.checker().value(impl->selection.parameter, weight);
  for (std::size_t index = 0; index < plan.histories.size(); ++index)
    if (const BufferId id = plan.histories[index].history; impl->isRead[id])
      call.supplyHistory(index, historyOf(executable.device, plan.buffers[id], options));

  std::byte *next = to.data();
  auto place = [&](BufferId id) {
    call.supply(id, next);
    call.want(id);
    return std::exchange(next, next + impl->bytesOf(id));
  };
  CastViews views;
  for (const CastSelection::Cast &cast : impl->selection.select(choice))
    views.*cast.slot = {place(cast.matrix), place(cast.scales), cast.format};

  std::vector<TensorView> parameters(plan.parameters.size());
  parameters[impl->index] = weight;
  call.bind(*impl->schedule, {.parameters = parameters});
  runInLentScratch(executable, call, /*tape=*/nullptr, options);
  return views;
}

} // namespace f8c
