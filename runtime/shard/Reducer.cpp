#include "runtime/shard/Reducer.h"

#include "lib/support/Fail.h"
#include "runtime/Bindings.h"

namespace f8c::runtime {
namespace {

/// Whether a backward call adds to sums that an earlier one has left.
bool addsToSums(const ShardedLayer &layer, std::size_t index, const BackwardOptions &options) {
  const Gradient &gradient = layer.parameters[layer.plan().reduces[index].weight].gradient;
  return !layer.pending[index].view.isAbsent() && (gradient.accumulate || options.accumulate);
}

} // namespace

void Reducer::plan(Needs &needs) {
  std::size_t most = 0;
  for (ShardedLayer *layer : tools.layers) {
    most = std::max(most, layer->plan().gradientBytes);
    if (tools.options.wholeGradients)
      needs.emplace_back(&layer->gradients, layer->plan().gradientBytes);
  }
  for (std::size_t index = 0; !tools.options.wholeGradients && index < tools.blocksInFlight();
       ++index)
    needs.emplace_back(&ring.at(index), most);
}

void Reducer::want(const ShardedLayer &layer, Call &call, const BackwardOptions &options) const {
  if (!options.reduce && !tools.options.wholeGradients)
    fail("backward can put off reducing its gradients only with ShardingOptions::wholeGradients");
  for (std::size_t index = 0; index < layer.pending.size(); ++index) {
    const ShardedPlan::Reduce &way = layer.plan().reduces[index];
    const Parameter &parameter = layer.parameters[way.weight];
    if (parameter.gradient.view.isAbsent())
      continue;
    if (const TensorView &earlier = layer.pending[index].view;
        !earlier.isAbsent() && earlier != parameter.gradient.view)
      fail("the gradient of '{}' was rebound while its reduction was put off; call finishGradients "
           "first",
           parameter.name);
    call.needed[way.written] = true;
    call.accumulated[way.written] =
        way.writtenAt == way.sumsAt && addsToSums(layer, index, options);
  }
}

CollectiveMemory &Reducer::memoryOf(ShardedLayer &layer) {
  return tools.options.wholeGradients ? layer.gradients : ring.at(current % tools.blocksInFlight());
}

void Reducer::begin(ShardedLayer &layer, Call &call, Stream stream) {
  const CollectiveMemory &memory = memoryOf(layer);
  tools.transport.await(memory.ticket, stream);
  for (const ShardedPlan::Reduce &way : layer.plan().reduces)
    call.supply(way.written, memory.at(way.writtenAt));
}

void Reducer::end(ShardedLayer &layer, List<Gradient> targets, const BackwardOptions &options) {
  const ShardedPlan &plan = layer.plan();
  CollectiveMemory &memory = memoryOf(layer);
  for (std::size_t index = 0; index < plan.reduces.size(); ++index) {
    const ShardedPlan::Reduce &way = plan.reduces[index];
    const Gradient &gradient = targets[way.weight];
    if (gradient.view.isAbsent())
      continue;
    const bool adds = addsToSums(layer, index, options);
    const Weight &weight = plan.weights[way.weight];
    if (way.writtenAt != way.sumsAt)
      tools.kernels->convert({memory.at(way.sumsAt), memory.at(way.writtenAt),
                              weight.rows * weight.columns, 1, 1, tools.options.reduceType,
                              typeOf(*plan.target.plan->buffers[way.written]), adds ? 1 : 0},
                             options.stream);
    if (!adds)
      layer.pending[index] = gradient;
    if (std::ranges::count(layer.owed, gradient.view) == 0)
      layer.owed.push_back(gradient.view);
    if (std::ranges::count(waiting, &layer) == 0)
      waiting.push_back(&layer);
    hasWork = true;
  }
  tools.transport.follow(options.stream);
  while (options.reduce && std::ranges::count(waiting, &layer) > 0)
    reduceNext();
}

void Reducer::reduceNext() {
  ShardedLayer &layer = *waiting.front();
  waiting.pop_front();
  CollectiveMemory &memory = memoryOf(layer);
  ++current;
  const ShardedPlan &plan = layer.plan();
  std::string claim;
  collectives.clear();
  for (std::size_t index = 0; index < plan.reduces.size(); ++index) {
    if (layer.pending[index].view.isAbsent())
      continue;
    const ShardedPlan::Reduce &way = plan.reduces[index];
    const Weight &weight = plan.weights[way.weight];
    collectives.push_back(
        {Collective::Kind::ReduceScatter, memory.at(way.shardAt), memory.at(way.sumsAt),
         static_cast<std::size_t>(weight.shardRows * weight.columns), tools.options.reduceType});
    claim += fmt::format("reduces the gradient of '{}' in layer '{}'\n",
                         layer.parameters[way.weight].name, layer.name);
  }
  auto deliverAll = [this, &plan, &memory, life = std::weak_ptr(layer.life),
                     targets =
                         std::exchange(layer.pending, std::vector<Gradient>(plan.reduces.size()))] {
    if (life.expired())
      return;
    std::vector<TensorView> shards;
    for (std::size_t index = 0; index < targets.size(); ++index)
      if (!targets[index].view.isAbsent() && targets[index].view.shape.elements() > 0) {
        deliver(plan.reduces[index], targets[index], memory);
        shards.push_back(targets[index].view);
      }
    tools.transport.poisonOnFailure(shards, tools.transport.stream());
  };
  try {
    memory.ticket = tools.transport.start(collectives, claim, std::move(deliverAll));
  } catch (const Error &) {
    forfeit(layer);
    throw;
  }
}

void Reducer::remove(ShardedLayer &layer) {
  Transport &transport = tools.transport;
  bool isLost = false;
  try {
    transport.synchronize();
    // While an exception unwinds this rank, the others may not come to a new collective.
    while (std::uncaught_exceptions() == 0 && std::ranges::count(waiting, &layer) > 0)
      reduceNext();
    transport.await(transport.latest, transport.stream());
    transport.synchronize();
  } catch (const Error &) {
    isLost = true;
  }
  if (std::erase(waiting, &layer) > 0 || isLost)
    forfeit(layer);
}

void Reducer::forfeit(ShardedLayer &layer) try {
  if (layer.owed.empty())
    return;
  Stream stream = tools.transport.stream();
  try {
    // A CPU would otherwise deliver earlier reductions later, over the NaN.
    tools.transport.await(tools.transport.latest, stream);
  } catch (const Error &) { // NOLINT(bugprone-empty-catch): then it never delivers them.
  }
  constexpr std::uint32_t nanInEveryFormat = UINT32_MAX;
  const Memory source = tools.backend.allocate(sizeof nanInEveryFormat);
  tools.backend.upload(source.get(), &nanInEveryFormat, sizeof nanInEveryFormat, stream);
  for (const TensorView &shard : std::exchange(layer.owed, {})) {
    TensorView broadcast{source.get(), shard.dtype, shard.shape, shard.device};
    for (std::size_t axis = 0; axis < shard.shape.rank(); ++axis)
      broadcast.strides.append(0);
    if (shard.shape.elements() > 0)
      tools.backend.copy(withStrides(shard), broadcast, stream);
  }
  tools.backend.synchronize(stream);
} catch (const Error &) { // NOLINT(bugprone-empty-catch): nothing can be read from a lost device.
}

void Reducer::deliver(const ShardedPlan::Reduce &way, const Gradient &to,
                      const CollectiveMemory &memory) const {
  Stream stream = tools.transport.stream();
  const TensorView &view = to.view;
  const bool isInPlace = isUsableInPlace(view);
  const TensorView packed =
      withStrides({isInPlace ? view.data : memory.at(way.sumsAt), view.dtype, view.shape});
  if (!isInPlace && to.accumulate)
    tools.backend.copy(packed, withStrides(view), stream);
  const int divisor = tools.options.reduction == Reduction::Mean ? tools.transport.size : 1;
  tools.kernels->convert({packed.data, memory.at(way.shardAt), view.shape.elements(), 1,
                          static_cast<float>(divisor), view.dtype, tools.options.reduceType,
                          to.accumulate ? 1 : 0},
                         stream);
  if (!isInPlace)
    tools.backend.copy(withStrides(view), packed, stream);
}

void Reducer::finish(Stream stream) {
  while (!waiting.empty())
    reduceNext();
  tools.transport.await(tools.transport.latest, stream);
  hasWork = false;
  for (ShardedLayer *layer : tools.layers)
    layer->owed.clear();
}

} // namespace f8c::runtime
