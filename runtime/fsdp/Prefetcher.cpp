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
bool Prefetcher::mayHaveChanged(const GatherRequest &request) const {
  const bool trains = request.kind == PassKind::Forward;
  if (group.options.keepWeights || (!trains && request.kind != PassKind::Inference))
    return false;
  return expectsUpdate || (isMeasured && !hasTrained && last.kind == PassKind::Inference &&
                           (trains || startsRound(request)));
}

void Prefetcher::begin(const GatherRequest &request, Invocation &call, Stream stream) {
  if (request.gather->outputs.empty())
    return;
  if (mayHaveChanged(request)) {
    if (last.layer)
      last.layer->successors.at(indexOf(last.kind)) = {};
    outdate();
  }
  hasTrained |= request.kind == PassKind::Forward;
  group.communicator.follow(stream);
  if (!isMeasured)
    measure();
  isMeasured = true;
  GatherBlock &block = fetch(request);
  group.communicator.await(block.ticket, stream);
  for (const BufferId id : request.gather->outputs)
    if (const std::optional<Buffer::Slice> &slice = request.gather->plan.buffers[id].slice)
      call.supply(id, block.at(slice->offset));
  if (!group.options.keepWeights) {
    block.contents = {};
    current = &block - ring.data();
  }
  if (request.kind == PassKind::Forward && !std::exchange(request.layer->hasRecorded, true) &&
      !request.layer->plan.recordAmaxes.steps.empty()) {
    Frame frame = frameFor(*request.layer, request.layer->plan.recordAmaxes);
    frame.resolveSlices();
    StepRunner(group.backend, stream).runAll(frame);
  }

  learnOrder(request);
  const GatherRequest &next = request.layer->successors.at(indexOf(request.kind));
  if (next.layer && group.blocksInFlight() > 1)
    fetch(next);
}

bool Prefetcher::startsRound(const GatherRequest &request) const {
  return request.layer->rounds.at(indexOf(request.kind)) == round;
}

// Whether another round will come is never known, so nothing is gathered ahead for it.
void Prefetcher::learnOrder(const GatherRequest &request) {
  const bool isFirst = startsRound(request);
  if (last.layer)
    last.layer->successors.at(indexOf(last.kind)) = isFirst ? GatherRequest() : request;
  round += isFirst ? 1 : 0;
  request.layer->rounds.at(indexOf(request.kind)) = round;
  last = request;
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

GatherBlock &Prefetcher::fetch(const GatherRequest &request) {
  GatherBlock &block = group.options.keepWeights ? request.layer->weights
                                                 : ring.at((current + 1) % group.blocksInFlight());
  if (block.contents.layer == request.layer && block.contents.gather == request.gather)
    return block;

  block.contents = {};
  group.communicator.await(transit.ticket, group.communicator.stream());
  Frame frame = frameFor(*request.layer, request.gather->plan);
  frame.addresses[request.gather->gathered] = block.at(0);
  frame.addresses[request.gather->transit] = transit.at(0);
  frame.resolveSlices();
  constexpr std::array passes = {"forward", "forward", "rebuild", "backward"};
  block.ticket = transit.ticket =
      group.runner().start(std::move(frame),
                           fmt::format("gathers the weights of layer '{}' for {}",
                                       request.layer->name, passes.at(indexOf(request.kind))),
                           request.layer->life);
  block.contents = request;
  return block;
}

} // namespace f8c::runtime
