#include "runtime/shard/Sharding.h"

#include "lib/support/Fail.h"
#include "runtime/SharedState.h"

namespace f8c::runtime {
namespace {

constexpr std::size_t bytesPerRecord = sizeof(History *) + sizeof(unsigned);

} // namespace

Sharding::Sharding(SharedState &shared, const Group &ranks, const ShardingOptions &options)
    : group(ranks),
      tools{options, backendOf(shared.device), transportOf(group), &shared.jobKernels(nullptr)},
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
                       options.wholeGradients ? "keeps" : "does not keep");
  });
}

std::size_t Sharding::bytesFor(ShardedPlan &plan, Checkpoint policy, bool hasBudget) {
  const auto [held, inTransit] = plan.largestGather(policy, hasBudget);
  return held + inTransit + plan.gradientBytes + aligned(plan.slotCount * sizeof(float)) +
         aligned(plan.countDelayedCasts() * bytesPerRecord);
}

void Sharding::add(ShardedLayer &layer) {
  layer.pending.resize(layer.plan().reduces.size());
  tools.layers.push_back(&layer);
}

void Sharding::remove(ShardedLayer &layer) {
  reducer.remove(layer);
  std::erase(tools.layers, &layer);
  unsettle();
}

void Sharding::unsettle() {
  isSettled = false;
  gatherer.forgetOrder();
  gatherer.outdate();
}

void Sharding::forgetWeights(Stream stream) {
  tools.transport.await(tools.transport.latest, stream);
  gatherer.outdate();
}

void Sharding::provide(const Needs &needs) {
  Ledger &ledger = *shared.ledger;
  const std::size_t limit = ledger.limit.value_or(SIZE_MAX);
  std::size_t more = 0;
  for (const auto &[memory, bytes] : needs)
    more += std::max(aligned(bytes), memory->bytes) - memory->bytes;
  while (more > 0 && ledger.busyBytes() + more > limit)
    if (!ledger.evict())
      failOverBudget(limit, ledger.busyBytes() + more,
                     ", to gather weights and reduce gradients; the calls need more");
  for (const auto &[memory, bytes] : needs) {
    if (memory->memory && bytes <= memory->bytes)
      continue;
    memory->memory = nullptr;
    memory->bytes = 0;
    memory->memory = ledger.allocate(bytes);
    memory->bytes = aligned(bytes);
  }
}

void Sharding::allocate() {
  unsettle();
  const std::vector<History *> histories = shared.scaling.delayedHistories();
  recordCount = histories.size();
  Needs needs = {{&records, recordCount * bytesPerRecord}};
  gatherer.plan(shared.memory.budget.has_value(), needs);
  reducer.plan(needs);
  // A CPU may have collectives in flight on that memory. On a GPU, freeing it waits.
  tools.transport.await(tools.transport.latest, tools.transport.stream());
  provide(needs);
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
  // As many as a step has.
  tools.transport.carefulStarts = (3 * tools.layers.size()) + (recordCount > 0 ? 2 : 1);
}

void Sharding::checkGradientsAreFinished() const {
  if (!reducer.isFinished())
    fail("the gradients of this step are not ready; call finishGradients before findOverflow, the "
         "optimizer and endStep");
}

void Sharding::endStep(Stream stream) {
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
    transport.start({&all, 1}, "ends the step", [this, flat, move] {
      // No history appends a NaN.
      const TensorView joined{flat, DType::F32, {static_cast<std::int64_t>(recordCount)}};
      tools.transport.poisonOnFailure({&joined, 1}, tools.transport.stream());
      move(true);
    });
  }
  forgetWeights(stream);
}

} // namespace f8c::runtime
