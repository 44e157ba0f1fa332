#include "runtime/fsdp/Prefetcher.h"

#include <fmt/format.h>

#include <fmt/format.h>

namespace f8c::runtime {
namespace {

std::size_t indexOf(PassKind kind) { return static_cast<std::size_t>(kind); }

} // namespace

void Prefetcher::plan(bool hasBudget, MemoryNeeds &needs) {
  std::size_t gathered = 0, inTransit = 0, slotCount = 0;
  std::vector<const ShardedPlan *> plans;
  for (ShardedLayer *layer : group.layers) {
    ShardedPlan &own = layer->plan;
    plans.push_back(&own);
    layer->firstSlot = std::exchange(slotCount, slotCount + own.slotCount);
    const auto [ownGathered, ownInTransit] = own.largestGather(layer->memory.policy(), hasBudget);
    gathered = std::max(gathered, ownGathered);
    inTransit = std::max(inTransit, ownInTransit);
    if (group.options.keepWeights)
      needs.emplace_back(&layer->weights, ownGathered);
  }
  weightAmaxes = std::make_shared<const Plan>(planWeightAmaxes(plans));
  needs.emplace_back(&amaxes, slotCount * sizeof(float));
  needs.emplace_back(&transit, inTransit);
  for (std::size_t index = 0; !group.options.keepWeights && index < group.blocksInFlight(); ++index)
    needs.emplace_back(&ring.at(index), gathered);
}

void Prefetcher::outdate() {
  isMeasured = hasTrained = expectsUpdate = false;
  last = {};
  ++round;
  for (GatherBlock &block : ring)
    block.contents = {};
  for (ShardedLayer *layer : group.layers) {
    layer->weights.contents = {};
    layer->hasRecorded = false;
  }
}

void Prefetcher::forgetOrder() {
  for (ShardedLayer *layer : group.layers)
    layer->successors = {};
}

// Trainers change weights without `endStep` or `forgetWeights` in two places: in an optimizer after
// `finishGradients`, and between evaluations. Under `keepWeights` they have promised not to.
bool Prefetcher::mayHaveChanged(const Visit &visit) const {
  const bool trains = visit.kind == PassKind::Forward;
  if (group.options.keepWeights || (!trains && visit.kind != PassKind::Inference))
    return false;
  return expectsUpdate || (isMeasured && !hasTrained && last.kind == PassKind::Inference &&
                           (trains || startsRound(visit)));
}

void Prefetcher::begin(const Visit &visit, Invocation &call, Stream stream) {
  if (visit.gather->outputs.empty())
    return;
  if (mayHaveChanged(visit)) {
    if (last.layer)
      last.layer->successors.at(indexOf(last.kind)) = {};
    outdate();
  }
  hasTrained |= visit.kind == PassKind::Forward;
  group.communicator.follow(stream);
  if (!isMeasured)
    measure();
  isMeasured = true;
  GatherBlock &block = fetch(visit);
  group.communicator.await(block.ticket, stream);
  for (const BufferId id : visit.gather->outputs)
    if (const std::optional<Buffer::Slice> &slice = visit.gather->plan.buffers[id].slice)
      call.supply(id, block.at(slice->offset));
  if (!group.options.keepWeights) {
    block.contents = {};
    current = &block - ring.data();
  }
  if (visit.kind == PassKind::Forward && !std::exchange(visit.layer->hasRecorded, true) &&
      !visit.layer->plan.recordAmaxes.steps.empty()) {
    Frame frame = frameFor(*visit.layer, visit.layer->plan.recordAmaxes);
    frame.resolveSlices();
    StepRunner(group.backend, stream).runAll(frame);
  }

  learnOrder(visit);
  const Visit &next = visit.layer->successors.at(indexOf(visit.kind));
  if (next.layer && group.blocksInFlight() > 1)
    fetch(next);
}

bool Prefetcher::startsRound(const Visit &visit) const {
  return visit.layer->rounds.at(indexOf(visit.kind)) == round;
}

// Whether another round will come is never known, so nothing is gathered ahead for it.
void Prefetcher::learnOrder(const Visit &visit) {
  const bool isFirst = startsRound(visit);
  if (last.layer)
    last.layer->successors.at(indexOf(last.kind)) = isFirst ? Visit() : visit;
  round += isFirst ? 1 : 0;
  visit.layer->rounds.at(indexOf(visit.kind)) = round;
  last = visit;
}

void Prefetcher::measure() {
  if (weightAmaxes->steps.empty())
    return;
  Frame frame(*weightAmaxes);
  frame.addresses.front() = amaxes.at(0);
  for (BufferId id = 1; const ShardedLayer *layer : group.layers)
    for (const Parameter &parameter : layer->parameters)
      frame.bind(id++, parameter.value);
  frame.resolveSlices();
  group.communicator.await(
      group.runner().start(std::move(frame), "shares the amaxes of the weights", weightAmaxes),
      group.communicator.stream());
}

Frame Prefetcher::frameFor(const ShardedLayer &layer, const Plan &plan) const {
  Frame frame(plan, &layer.program);
  frame.addresses[layer.plan.amaxes] = amaxes.at(layer.firstSlot * sizeof(float));
  for (std::size_t index = 0; index < layer.parameters.size(); ++index)
    frame.bind(layer.plan.shards[index], layer.parameters[index].value);
  for (std::size_t index = 0; index < layer.histories.size(); ++index)
    frame.bind(plan.histories[index], *layer.histories[index]);
  return frame;
}

GatherBlock &Prefetcher::fetch(const Visit &visit) {
  GatherBlock &block = group.options.keepWeights ? visit.layer->weights
                                                 : ring.at((current + 1) % group.blocksInFlight());
  if (block.contents.layer == visit.layer && block.contents.gather == visit.gather)
    return block;

  block.contents = {};
  group.communicator.await(transit.ticket, group.communicator.stream());
  Frame frame = frameFor(*visit.layer, visit.gather->plan);
  frame.addresses[visit.gather->gathered] = block.at(0);
  frame.addresses[visit.gather->transit] = transit.at(0);
  frame.resolveSlices();
  constexpr std::array passes = {"forward", "forward", "rebuild", "backward"};
  block.ticket = transit.ticket =
      group.runner().start(std::move(frame),
                           fmt::format("gathers the weights of layer '{}' for {}",
                                       visit.layer->name, passes.at(indexOf(visit.kind))),
                           visit.layer->life);
  block.contents = visit;
  return block;
}

} // namespace f8c::runtime
