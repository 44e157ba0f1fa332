#include "runtime/shard/Gatherer.h"

#include "runtime/Bindings.h"

#include <fmt/format.h>

namespace f8c::runtime {
namespace {

std::size_t indexOf(Visit::Kind kind) { return static_cast<std::size_t>(kind); }

TensorView bytesAt(void *data, const Shape &shape, const Shape &strides) {
  return {data, DType::F8E4M3FN, shape, {}, strides};
}

} // namespace

void Gatherer::plan(bool hasBudget, Needs &needs) {
  std::size_t held = 0, inTransit = 0;
  slotCount = 0;
  for (ShardedLayer *layer : tools.layers) {
    ShardedPlan &own = layer->plan();
    layer->firstSlot = std::exchange(slotCount, slotCount + own.slotCount);
    const auto [ownHeld, ownInTransit] = own.largestGather(layer->memory.policy(), hasBudget);
    held = std::max(held, ownHeld);
    inTransit = std::max(inTransit, ownInTransit);
    if (tools.options.keepWeights)
      needs.emplace_back(&layer->weights, ownHeld);
  }
  needs.emplace_back(&amaxes, slotCount * sizeof(float));
  needs.emplace_back(&transit, inTransit);
  for (std::size_t index = 0; !tools.options.keepWeights && index < tools.blocksInFlight(); ++index)
    needs.emplace_back(&ring.at(index), held);
}

void Gatherer::outdate() {
  isMeasured = hasTrained = expectsUpdate = false;
  last = {};
  ++round;
  for (GatherBlock &block : ring)
    block.contents = {};
  for (ShardedLayer *layer : tools.layers) {
    layer->weights.contents = {};
    layer->hasRecorded = false;
  }
}

void Gatherer::forgetOrder() {
  for (ShardedLayer *layer : tools.layers)
    layer->successors = {};
}

// Trainers change weights without `endStep` or `forgetWeights` in two places: in an optimizer after
// `finishGradients`, and between evaluations. Under `keepWeights` they have promised not to.
bool Gatherer::mayHaveChanged(const Visit &visit) const {
  const bool trains = visit.kind == Visit::Kind::Forward;
  if (tools.options.keepWeights || (!trains && visit.kind != Visit::Kind::Inference))
    return false;
  return expectsUpdate || (isMeasured && !hasTrained && last.kind == Visit::Kind::Inference &&
                           (trains || startsRound(visit)));
}

void Gatherer::begin(const Visit &visit, Call &call, Stream stream) {
  if (visit.gather->allGathers.empty())
    return;
  if (mayHaveChanged(visit)) {
    if (last.layer)
      last.layer->successors.at(indexOf(last.kind)) = {};
    outdate();
  }
  hasTrained |= visit.kind == Visit::Kind::Forward;
  tools.transport.follow(stream);
  if (!isMeasured)
    measure();
  isMeasured = true;
  GatherBlock &block = fetch(visit);
  tools.transport.await(block.ticket, stream);
  for (const auto &[id, offset] : visit.gather->offsets)
    call.supply(id, block.at(offset));
  if (!tools.options.keepWeights) {
    block.contents = {};
    current = &block - ring.data();
  }
  if (visit.kind == Visit::Kind::Forward && !std::exchange(visit.layer->hasRecorded, true))
    record(*visit.layer, stream);

  learnOrder(visit);
  const Visit &next = visit.layer->successors.at(indexOf(visit.kind));
  if (next.layer && tools.blocksInFlight() > 1)
    fetch(next);
}

bool Gatherer::startsRound(const Visit &visit) const {
  return visit.layer->rounds.at(indexOf(visit.kind)) == round;
}

// Whether another round will come is never known, so nothing is gathered ahead for it.
void Gatherer::learnOrder(const Visit &visit) {
  const bool isFirst = startsRound(visit);
  if (last.layer)
    last.layer->successors.at(indexOf(last.kind)) = isFirst ? Visit() : visit;
  round += isFirst ? 1 : 0;
  visit.layer->rounds.at(indexOf(visit.kind)) = round;
  last = visit;
}

void Gatherer::measure() {
  if (slotCount == 0)
    return;
  Transport &transport = tools.transport;
  jobs.clear();
  for (const ShardedLayer *layer : tools.layers)
    for (const ShardedPlan::Measure &part : layer->plan().measures) {
      const TensorView shard = withStrides(layer->parameters[part.weight].value);
      jobs.push_back(
          {reinterpret_cast<int *>(amaxes.at(0)) + layer->firstSlot + part.slot,
           static_cast<std::byte *>(shard.data) +
               (part.firstRow * shard.strides[0] * static_cast<std::int64_t>(sizeOf(shard.dtype))),
           part.rows, shard.shape[1], shard.strides[0], shard.strides[1], part.blockColumns,
           shard.dtype});
    }
  tools.backend.zero(amaxes.at(0), slotCount * sizeof(float), transport.stream());
  tools.kernels->measure(jobs, transport.stream());
  const Collective all{Collective::Kind::AllReduce, amaxes.at(0), amaxes.at(0), slotCount};
  transport.await(transport.start({&all, 1}, "shares the amaxes of the weights", nullptr),
                  transport.stream());
}

// The casts record nothing themselves, since they may run ahead of a call that does not train.
void Gatherer::record(ShardedLayer &layer, Stream stream) {
  jobs.clear();
  for (const auto &[id, slot] : layer.plan().records)
    jobs.push_back({static_cast<int *>(layer.addresses[id]),
                    amaxes.at((layer.firstSlot + slot) * sizeof(float)), 1, 1, 1, 1, 0,
                    DType::F32});
  tools.kernels->measure(jobs, stream);
}

GatherBlock &Gatherer::fetch(const Visit &visit) {
  GatherBlock &block = tools.options.keepWeights ? visit.layer->weights
                                                 : ring.at((current + 1) % tools.blocksInFlight());
  if (block.contents.layer != visit.layer || block.contents.gather != visit.gather)
    fill(block, visit);
  return block;
}

void Gatherer::fill(GatherBlock &block, const Visit &visit) {
  Transport &transport = tools.transport;
  const Gather &gather = *visit.gather;
  const ShardedLayer &layer = *visit.layer;
  block.contents = {};
  transport.await(transit.ticket, transport.stream());
  staged.clear();
  for (const Gather::Step &step : gather.before)
    run(step, layer, block);

  collectives.clear();
  for (const Gather::AllGather &each : gather.allGathers)
    collectives.push_back({Collective::Kind::AllGather, addressOf(each.to, layer, block),
                           addressOf(each.from, layer, block), each.from.bytes});
  constexpr std::array passes = {"forward", "forward", "rebuild", "backward"};
  block.ticket = transit.ticket =
      transport.start(collectives,
                      fmt::format("gathers the weights of layer '{}' for {}", layer.name,
                                  passes.at(indexOf(visit.kind))),
                      [this, &gather, &layer, &block, life = std::weak_ptr(layer.life)] {
                        if (life.expired())
                          return;
                        for (const Gather::Step &step : gather.after)
                          run(step, layer, block);
                      });
  block.contents = visit;
}

std::byte *Gatherer::addressOf(const Gather::Place &place, const ShardedLayer &layer,
                               const GatherBlock &block) const {
  switch (place.space) {
  case Gather::Space::Held:
    return block.at(place.offset);
  case Gather::Space::Transit:
    return transit.at(place.offset);
  case Gather::Space::Amaxes:
    return amaxes.at((layer.firstSlot * sizeof(float)) + place.offset);
  case Gather::Space::Staged:
    return static_cast<std::byte *>(staged[place.offset]);
  case Gather::Space::History:
    return static_cast<std::byte *>(layer.addresses[place.offset]);
  default:
    return nullptr;
  }
}

void Gatherer::stage(const Gather::Step &step, const Gather::Stage &work,
                     const ShardedLayer &layer) {
  const TensorView &shard = layer.parameters[work.weight].value;
  const std::size_t bytes = byteSize(shard.dtype, shard.shape);
  if (bytes == step.to.bytes && isUsableInPlace(shard))
    return staged.push_back(shard.data);
  std::byte *to = transit.at(step.to.offset);
  staged.push_back(to);
  Stream stream = tools.transport.stream();
  if (bytes != step.to.bytes)
    tools.backend.zero(to, step.to.bytes, stream);
  if (bytes > 0)
    tools.backend.copy(
        withStrides({to + (work.row * bytes / shard.shape[0]), shard.dtype, shard.shape}),
        withStrides(shard), stream);
}

void Gatherer::run(const Gather::Step &step, const ShardedLayer &layer, const GatherBlock &block) {
  Stream stream = tools.transport.stream();
  void *to = addressOf(step.to, layer, block), *from = addressOf(step.from, layer, block);
  auto placed = [&](auto job) {
    job.to = to;
    job.from = from;
    return job;
  };
  if (const auto *work = std::get_if<Gather::Stage>(&step.work)) {
    stage(step, *work, layer);
  } else if (const auto *cast = std::get_if<Gather::Cast>(&step.work)) {
    refs.clear();
    for (const Gather::Place &place : cast->refs)
      refs.push_back(addressOf(place, layer, block));
    layer.executor.launch(cast->step, refs, cast->rowsOfParts, 0, stream);
  } else if (const auto *copy = std::get_if<Gather::Copy>(&step.work)) {
    tools.backend.copy(bytesAt(to, copy->shape, copy->toStrides),
                       bytesAt(from, copy->shape, copy->fromStrides), stream);
  } else if (const auto *matrix = std::get_if<Gather::Transpose>(&step.work)) {
    tools.kernels->transpose(to, from, matrix->rows, matrix->columns, stream);
  } else if (const auto *convert = std::get_if<ConvertJob>(&step.work)) {
    tools.kernels->convert(placed(*convert), stream);
  } else if (const auto *scales = std::get_if<ScalesJob>(&step.work)) {
    tools.kernels->placeScales(placed(*scales), stream);
  } else {
    tools.backend.zero(to, step.to.bytes, stream);
  }
}

} // namespace f8c::runtime
