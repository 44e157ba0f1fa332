#include "runtime/fsdp/GradientReducer.h"

#include "lib/support/Fail.h"
#include "lib/support/Shape.h"

namespace f8c::runtime {
namespace {

/// Whether a backward call adds to sums that an earlier one has left.
bool addsToSums(const ShardedLayer &layer, std::size_t index, const BackwardOptions &options) {
  const Gradient &gradient = layer.parameters[layer.plan.gradientPaths[index].weight].gradient;
  return !layer.pending[index].view.isAbsent() && (gradient.accumulate || options.accumulate);
}

} // namespace

void GradientReducer::plan(MemoryNeeds &needs) {
  std::size_t most = 0;
  for (ShardedLayer *layer : group.layers) {
    most = std::max(most, layer->plan.gradientBytes);
    if (group.options.wholeGradients)
      needs.emplace_back(&layer->gradients, layer->plan.gradientBytes);
  }
  for (std::size_t index = 0; !group.options.wholeGradients && index < group.blocksInFlight();
       ++index)
    needs.emplace_back(&ring.at(index), most);
}

void GradientReducer::want(const ShardedLayer &layer, Invocation &call,
                           const BackwardOptions &options) const {
  if (!options.reduce && !group.options.wholeGradients)
    fail("backward can put off reducing its gradients only with ShardingOptions::wholeGradients");
  for (std::size_t index = 0; index < layer.pending.size(); ++index) {
    const ShardedPlan::GradientPath &path = layer.plan.gradientPaths[index];
    const Parameter &parameter = layer.parameters[path.weight];
    if (parameter.gradient.view.isAbsent())
      continue;
    if (const TensorView &earlier = layer.pending[index].view;
        !earlier.isAbsent() && earlier != parameter.gradient.view)
      fail("the gradient of '{}' was rebound while its reduction was put off; call finishGradients "
           "first",
           parameter.name);
    call.want(path.written, !path.sums && addsToSums(layer, index, options));
  }
}

CollectiveMemory &GradientReducer::memoryOf(ShardedLayer &layer) {
  return group.options.wholeGradients ? layer.gradients : ring.at(current % group.blocksInFlight());
}

Frame GradientReducer::frameFor(ShardedLayer &layer, const Plan &plan) {
  Frame frame(plan);
  frame.addresses[layer.plan.gradients] = memoryOf(layer).at(0);
  frame.resolveSlices();
  return frame;
}

void GradientReducer::begin(ShardedLayer &layer, Invocation &call, Stream stream) {
  const CollectiveMemory &memory = memoryOf(layer);
  group.communicator.await(memory.ticket, stream);
  for (const ShardedPlan::GradientPath &path : layer.plan.gradientPaths)
    call.supply(path.written, memory.at(path.writtenAt));
}

void GradientReducer::end(ShardedLayer &layer, List<Gradient> targets,
                          const BackwardOptions &options) {
  Frame frame = frameFor(layer, layer.plan.sumGradients);
  for (std::size_t index = 0; index < layer.pending.size(); ++index) {
    const ShardedPlan::GradientPath &path = layer.plan.gradientPaths[index];
    const Gradient &gradient = targets[path.weight];
    const bool adds = addsToSums(layer, index, options);
    if (path.sums) {
      frame.accumulated[*path.sums] = adds;
      frame.addresses[*path.sums] = gradient.view.isAbsent() ? nullptr : frame.at(path.sums);
    }
    if (gradient.view.isAbsent())
      continue;
    if (!adds)
      layer.pending[index] = gradient;
    if (std::ranges::count(layer.owed, gradient.view) == 0)
      layer.owed.push_back(gradient.view);
    if (std::ranges::count(waiting, &layer) == 0)
      waiting.push_back(&layer);
    hasWork = true;
  }
  StepRunner(group.backend, options.stream).runAll(frame);
  group.communicator.follow(options.stream);
  while (options.reduce && std::ranges::count(waiting, &layer) > 0)
    reduceNext();
}

void GradientReducer::reduceNext() {
  ShardedLayer &layer = *waiting.front();
  waiting.pop_front();
  CollectiveMemory &memory = memoryOf(layer);
  Frame frame = frameFor(layer, layer.plan.reduceGradients);
  ++current;

  std::string claim;
  for (std::size_t index = 0; index < layer.pending.size(); ++index) {
    const ShardedPlan::GradientPath &path = layer.plan.gradientPaths[index];
    const Gradient target = std::exchange(layer.pending[index], {});
    if (target.view.isAbsent()) {
      frame.addresses[path.reduced] = nullptr;
      continue;
    }
    frame.bind(path.shard, target.view);
    frame.accumulated[path.shard] = target.accumulate;
    claim += fmt::format("reduces the gradient of '{}' in layer '{}'\n",
                         layer.parameters[path.weight].name, layer.name);
  }
  try {
    memory.ticket = group.runner().start(std::move(frame), claim, layer.life);
  } catch (const Error &) {
    forfeit(layer);
    throw;
  }
}

void GradientReducer::remove(ShardedLayer &layer) {
  Communicator &communicator = group.communicator;
  bool isLost = false;
  try {
    communicator.synchronize();
    // While an exception unwinds this rank, the others may not come to a new collective.
    while (std::uncaught_exceptions() == 0 && std::ranges::count(waiting, &layer) > 0)
      reduceNext();
    communicator.await(communicator.latest, communicator.stream());
    communicator.synchronize();
  } catch (const Error &) {
    isLost = true;
  }
  if (std::erase(waiting, &layer) > 0 || isLost)
    forfeit(layer);
}

void GradientReducer::forfeit(ShardedLayer &layer) try {
  if (layer.owed.empty())
    return;
  Stream stream = group.communicator.stream();
  try {
    // A CPU would otherwise deliver earlier reductions later, over the NaN.
    group.communicator.await(group.communicator.latest, stream);
  } catch (const Error &) { // NOLINT(bugprone-empty-catch): then it never delivers them.
  }
  constexpr std::uint32_t nanInEveryFormat = UINT32_MAX;
  const DeviceMemory source = group.backend.allocate(sizeof nanInEveryFormat);
  group.backend.upload(source.get(), &nanInEveryFormat, sizeof nanInEveryFormat, stream);
  for (const TensorView &shard : std::exchange(layer.owed, {})) {
    TensorView broadcast{source.get(), shard.dtype, shard.shape, shard.device};
    for (std::size_t axis = 0; axis < shard.shape.rank(); ++axis)
      broadcast.strides.append(0);
    if (shard.shape.elements() > 0)
      group.backend.copy(withStrides(shard), broadcast, stream);
  }
  group.backend.synchronize(stream);
} catch (const Error &) { // NOLINT(bugprone-empty-catch): nothing can be read from a lost device.
}

void GradientReducer::finish(Stream stream) {
  while (!waiting.empty())
    reduceNext();
  group.communicator.await(group.communicator.latest, stream);
  hasWork = false;
  for (ShardedLayer *layer : group.layers)
    layer->owed.clear();
}

} // namespace f8c::runtime
