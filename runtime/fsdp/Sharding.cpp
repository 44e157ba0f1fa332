#include "runtime/fsdp/Sharding.h"

#include "lib/support/Fail.h"
#include "lib/support/Shape.h"

namespace f8c::runtime {
namespace {

constexpr std::size_t bytesPerRecord = sizeof(History *) + sizeof(unsigned);

} // namespace

Sharding::Sharding(const Device &device, const Group &ranks, const ShardingOptions &options,
                   ContextMemory &memory, const ScalingStore &scaling)
    : ranks(ranks), group{options, backendOf(device), communicatorOf(ranks)}, memory(memory),
      scaling(scaling) {
  group.communicator.agreeOn([&] {
    if (device.id() != group.communicator.device)
      fail("expected the group's device, {}, but got {}", toString(group.communicator.device),
           toString(device.id()));
    if (options.reduceType != DType::F32 && options.reduceType != DType::BF16)
      fail("expected ShardingOptions::reduceType to be f32 or bf16");
    if (options.reduction > Reduction::Sum)
      fail("there is no reduction {}", static_cast<int>(options.reduction));
    return fmt::format("makes a context\nreduces gradients as a {} in {}\n{} weights\n{} gradients",
                       options.reduction == Reduction::Mean ? "mean" : "sum",
                       nameOf(options.reduceType), options.keepWeights ? "keeps" : "does not keep",
                       options.wholeGradients ? "keeps" : "does not keep");
  });
}

std::size_t Sharding::bytesFor(ShardedPlan &plan, Checkpoint policy, bool hasBudget) {
  const auto [gathered, inTransit] = plan.largestGather(policy, hasBudget);
  return gathered + inTransit + plan.gradientBytes + aligned(plan.slotCount * sizeof(float)) +
         aligned(plan.countDelayedCasts() * bytesPerRecord);
}

void Sharding::invalidate() {
  isAgreed = false;
  prefetcher.forgetOrder();
  prefetcher.outdate();
}

void Sharding::forgetWeights(Stream stream) {
  group.communicator.await(group.communicator.latest, stream);
  prefetcher.outdate();
}

void Sharding::provide(const MemoryNeeds &needs) {
  BudgetedAllocator &allocator = *memory.allocator;
  const std::size_t limit = allocator.limit.value_or(SIZE_MAX);
  std::size_t more = 0;
  for (const auto &[block, bytes] : needs)
    more += std::max(aligned(bytes), block->bytes) - block->bytes;
  while (more > 0 && allocator.busyBytes() + more > limit)
    if (!allocator.evict())
      failOverBudget(limit, allocator.busyBytes() + more,
                     ", to gather weights and reduce gradients; the calls need more");
  for (const auto &[block, bytes] : needs) {
    if (block->memory && bytes <= block->bytes)
      continue;
    block->memory = nullptr;
    block->bytes = 0;
    block->memory = allocator.allocate(bytes);
    block->bytes = aligned(bytes);
  }
}

void Sharding::allocate() {
  invalidate();
  const std::vector<History *> histories = scaling.delayedHistories();
  const std::size_t recordCount = histories.size();
  recordExchange = std::make_shared<const Plan>(planRecordExchange(recordCount, ranks.size()));
  MemoryNeeds needs = {{&records, recordCount * bytesPerRecord}};
  prefetcher.plan(memory.options.budget.has_value(), needs);
  reducer.plan(needs);
  // A CPU may have collectives in flight on that memory. On a GPU, freeing it waits.
  group.communicator.await(group.communicator.latest, group.communicator.stream());
  provide(needs);
  group.backend.upload(records.at(0), static_cast<const void *>(histories.data()),
                       recordCount * sizeof(History *), group.communicator.stream());
}

void Sharding::agreeOnLayers() {
  if (isAgreed)
    return;
  group.communicator.agreeOn([&] {
    allocate();
    constexpr std::array policies = {"none", "selective", "amax", "full"};
    std::string claim = fmt::format("starts to run {} layers\nhas {} memory budget\n",
                                    group.layers.size(), memory.options.budget ? "a" : "no");
    for (const ShardedLayer *layer : group.layers)
      claim += fmt::format("has a layer '{}' with the checkpoint policy {}\n", layer->name,
                           policies.at(static_cast<std::size_t>(layer->memory.policy())));
    return claim;
  });
  isAgreed = true;
  // The collectives of the first training step are compared before they start.
  group.communicator.carefulStarts =
      (3 * group.layers.size()) + (recordExchange->steps.empty() ? 1 : 2);
}

void Sharding::finishGradients(Stream stream) {
  reducer.finish(stream);
  prefetcher.expectUpdate();
}

void Sharding::checkGradientsAreFinished() const {
  if (!reducer.isFinished())
    fail("the gradients of this step are not ready; call finishGradients before findOverflow, the "
         "optimizer and endStep");
}

void Sharding::allReduceAmax(const TensorView &amax, Stream stream) {
  Communicator &communicator = group.communicator;
  communicator.follow(stream);
  const Transfer all{Collective::Kind::AllReduce, amax.data, amax.data, 1};
  communicator.await(communicator.start({&all, 1}, "looks for an overflow", nullptr), stream);
  communicator.poisonOnFailure({&amax, 1}, stream);
}

void Sharding::gatherNormParts(NormPart *all, const NormPart *own, Stream stream) {
  Communicator &communicator = group.communicator;
  communicator.follow(stream);
  const Transfer gather{Collective::Kind::AllGather, all, own, sizeof(NormPart)};
  communicator.await(communicator.start({&gather, 1}, "computes the gradients' norm", nullptr),
                     stream);
  const TensorView flagged{&all->wasFlagged, DType::F32, {}, communicator.device};
  communicator.poisonOnFailure({&flagged, 1}, stream);
}

void Sharding::endStep(Stream stream) {
  agreeOnLayers();
  if (!recordExchange->steps.empty()) {
    Frame frame(*recordExchange);
    frame.addresses = {records.at(0), records.at(recordExchange->buffers.front().bytesAt({}))};
    group.communicator.follow(stream);
    group.runner().start(std::move(frame), "ends the step", recordExchange);
  }
  forgetWeights(stream);
}

Sharding::Weights::Weights(Sharding &sharding, ShardedLayer given)
    : sharding(sharding), layer(std::move(given)) {
  sharding.group.layers.push_back(&layer);
}

Sharding::Weights::~Weights() {
  sharding.reducer.remove(layer);
  std::erase(sharding.group.layers, &layer);
  sharding.invalidate();
}

void Sharding::Weights::rebind(std::size_t index, const TensorView &value) {
  if (const Parameter &bound = layer.parameters[index];
      sharding.prefetcher.isReading() && value != bound.value)
    fail("the shard of '{}' is in use until endStep; call forgetWeights to rebind it now",
         bound.name);
}

void Sharding::Weights::prepare(LayerCall &call) {
  if (call.invocation->kind == PassKind::Backward)
    sharding.reducer.want(layer, *call.invocation, call.options);
}

void Sharding::Weights::start(LayerCall &call) {
  Invocation &invocation = *call.invocation;
  GatherRequest request{&layer, invocation.kind, &layer.plan.forwardGather()};
  if (invocation.kind == PassKind::Backward) {
    sharding.reducer.begin(layer, invocation, call.options.stream);
    request.gather = &layer.plan.backwardGather(call.tape->policy, call.tape->hasBudget);
  }
  sharding.prefetcher.begin(request, invocation, call.options.stream);
}

void Sharding::Weights::finish(LayerCall &call) {
  // The next gather into the same memory must wait for this call, whichever stream asks for it.
  sharding.communicator().follow(call.options.stream);
  // Nothing that was computed from a failed gather may pass as a value.
  std::vector<TensorView> written;
  for (const Invocation::Binding &each : call.invocation->bindings)
    if (each.isWritten)
      written.push_back(each.view);
  sharding.communicator().poisonOnFailure(written, call.options.stream);
  if (call.invocation->kind == PassKind::Backward)
    sharding.reducer.end(layer, call.gradientTargets, call.options);
}

} // namespace f8c::runtime
