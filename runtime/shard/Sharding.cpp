#include "runtime/shard/Sharding.h"

#include "lib/Config.h"
#include "lib/Fail.h"
#include "runtime/SharedState.h"

namespace f8c::runtime {
namespace {

constexpr std::size_t bytesPerRecord = sizeof(History *) + sizeof(unsigned);

std::unique_ptr<const ShardKernels> createKernels([[maybe_unused]] DeviceId device) {
#if F8C_CPU && F8C_CUDA
  return device.kind == DeviceKind::Cpu ? createCpuShardKernels()
                                        : createCudaShardKernels(device.index);
#elif F8C_CPU
  return createCpuShardKernels();
#else
  return createCudaShardKernels(device.index);
#endif
}

} // namespace

Sharding::Sharding(SharedState &shared, Group ranks, const ShardingOptions &options)
    : group(std::move(ranks)), tools{options, shared.device.backend(), *shared.ledger,
                                     group.transport(), createKernels(shared.device.id())},
      shared(shared) {
  tools.transport.agreeOn([&] {
    if (shared.device.id() != tools.transport.device)
      fail("expected the group's device, {}, but got {}", toString(tools.transport.device),
           toString(shared.device.id()));
    if (options.reduceType != DType::F32 && options.reduceType != DType::BF16)
      fail("expected ShardingOptions::reduceType to be f32 or bf16");
    if (options.reduction > Reduction::Sum)
      fail("there is no reduction {}", static_cast<int>(options.reduction));
    return fmt::format("makes a context\nreduces gradients as a {} in {}\n{} weights\n{} gradients",
                       options.reduction == Reduction::Mean ? "mean" : "sum",
                       nameOf(options.reduceType), options.keepWeights ? "keeps" : "does not keep",
                       options.keepGradients ? "keeps" : "does not keep");
  });
}

Sharding::~Sharding() { tools.transport.drain(); }

std::size_t Sharding::bytesFor(ShardedPlan &plan, Checkpoint policy, bool hasBudget) {
  const Gather &forward = plan.forwardGather(), &backward = plan.backwardGather(policy, hasBudget);
  return std::max(forward.heldBytes, backward.heldBytes) +
         std::max(forward.transitBytes, backward.transitBytes) + plan.gradientBytes +
         aligned(plan.slotCount * sizeof(float)) +
         aligned(plan.countDelayedCasts() * bytesPerRecord);
}

void Sharding::add(ShardedLayer &layer) {
  layer.pending.resize(layer.plan().reduces.size());
  tools.layers.push_back(&layer);
  isSettled = false;
}

void Sharding::remove(const ShardedLayer &layer) {
  tools.transport.drain();
  std::erase(tools.layers, &layer);
  gatherer.forgetOrder();
  gatherer.outdate();
  isSettled = false;
}

void Sharding::releaseShards() {
  if (gatherer.isAhead())
    tools.transport.drain();
  gatherer.outdate();
}

void Sharding::allocate() {
  isSettled = false;
  gatherer.outdate();
  gatherer.allocate(shared.memory.budget.has_value());
  reducer.allocate();
  const std::vector<History *> histories = shared.scaling.delayedHistories();
  recordCount = histories.size();
  records.reserve(recordCount * bytesPerRecord, tools.ledger, tools.transport);
  tools.backend.upload(records.at(0), static_cast<const void *>(histories.data()),
                       recordCount * sizeof(History *), tools.transport.stream());
}

void Sharding::settle() {
  if (isSettled)
    return;
  tools.transport.agreeOn([&] {
    allocate();
    constexpr std::array policies = {"none", "selective", "amax", "full"};
    std::string claim = fmt::format("starts to run {} layers\nhas {} memory budget\n",
                                    tools.layers.size(), shared.memory.budget ? "a" : "no");
    for (const ShardedLayer *layer : tools.layers)
      claim += fmt::format("has a layer '{}' with the checkpoint policy {}\n", layer->name,
                           policies.at(static_cast<std::size_t>(layer->memory.policy())));
    return claim;
  });
  isSettled = true;
}

void Sharding::endStep(Stream stream) {
  if (!reducer.isFinished())
    fail("the gradients of this step are not ready; call finishGradients before the optimizer and "
         "endStep");
  settle();
  Transport &transport = tools.transport;
  if (recordCount > 0) {
    auto *flat = reinterpret_cast<unsigned *>(records.at(recordCount * sizeof(History *)));
    auto move = [this, flat](bool back) {
      tools.kernels->moveRecords(reinterpret_cast<History *const *>(records.at(0)), flat,
                                 recordCount, back, tools.transport.stream());
    };
    transport.follow(stream);
    move(false);
    const Collective all{Collective::Kind::AllReduce, flat, flat, recordCount};
    transport.start({&all, 1}, "ends the step", [move] { move(true); });
  }
  transport.await(transport.latest, stream);
  gatherer.outdate();
}

} // namespace f8c::runtime
