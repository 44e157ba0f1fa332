#include "lib/support/Fail.h"
#include "lib/support/Shape.h"
#include "runtime/api/CallersMemory.h"
#include "runtime/api/FunctionImpl.h"
#include "runtime/api/FunctionStateImpl.h"
#include "runtime/api/ReportRecorder.h"

#include <algorithm>

namespace f8c {

using namespace runtime;

struct GroupEnds::Impl {
  HostEnds ends;
  /// The forward call that has filled `ends`, if `plan` is set.
  const Plan *plan = nullptr;
  const std::byte *tape = nullptr;
  Dims dims;
};

GroupEnds::GroupEnds() : impl(std::make_unique<Impl>()) {}
GroupEnds::GroupEnds(GroupEnds &&) noexcept = default;
GroupEnds &GroupEnds::operator=(GroupEnds &&) noexcept = default;
GroupEnds::~GroupEnds() = default;

LoadedFunction::LoadedFunction(const Device &device, const Module &module,
                               const FunctionSettings &settings)
    : settings(settings),
      executable(device, module,
                 {.castPolicy = settings.weightCasts == WeightCasts::Keep ? CastPolicy::Save
                                                                          : CastPolicy::Recompute,
                  .forReports = settings.forReports,
                  .rewrite = std::bind_front(&LoadedFunction::takeCasts, this)}) {}

const Plan &LoadedFunction::takeCasts(const Plan &whole) {
  for (const std::size_t index : settings.castParameters) {
    if (index >= whole.parameters.size())
      fail("expected the positions of parameters to be below {}, but got {}",
           whole.parameters.size(), index);
    if (const std::optional<CastPair> pair = findCastPair(whole, index))
      given.emplace(index, *pair);
  }
  const std::vector<std::vector<BufferId>> ofParameters = findCastBuffers(whole);
  std::vector<BufferId> castBuffers;
  for (const auto &[index, pair] : given) {
    std::ranges::copy(ofParameters[index], std::back_inserter(castBuffers));
    for (const WeightCast *cast : {pair.forward, pair.backward})
      if (cast)
        formats[cast] = hashFormat(whole, *cast);
  }
  return rest = given.empty() ? whole : splitWeightCasts(whole, castBuffers).rest;
}

Function::Impl::Impl(std::shared_ptr<LoadedFunction> owner, SaveSet saved)
    : loaded(std::move(owner)), saved(std::move(saved)) {
  for (const auto &[index, pair] : loaded->given)
    isReadInForward[plan.parameters[index].value] = false;
}

// Padding and blocks make a buffer grow in steps that repeat every 128 tokens, so a line that lies
// above its sizes up to 128 tokens lies above them all.
TapeSize Function::Impl::findTapeSize() const {
  constexpr std::size_t period = 128;
  TapeSize size;
  for (BufferId id = 0; id < plan.buffers.size(); ++id) {
    if (!outline.saved[id])
      continue;
    const Buffer &buffer = plan.buffers[id];
    const std::size_t empty = buffer.bytesAt(Dims(plan.dimCount));
    auto bytesFor = [&](std::size_t tokens) {
      std::size_t most = empty;
      for (std::size_t dim = 0; dim < plan.dimCount; ++dim) {
        Dims dims(plan.dimCount, 1);
        dims[dim] = static_cast<std::int64_t>(tokens);
        plan.deriveDims(dims);
        most = std::max(most, buffer.bytesAt(dims));
      }
      return most;
    };
    const std::size_t perToken = (bytesFor(period) - empty + period - 1) / period;
    std::size_t fixed = empty;
    for (std::size_t tokens = 1; perToken > 0 && tokens < period; ++tokens)
      fixed = std::max(fixed + (tokens * perToken), bytesFor(tokens)) - (tokens * perToken);
    size.fixedBytes += aligned(fixed) + (perToken > 0 ? alignment : 0);
    size.bytesPerToken += perToken;
  }
  return size;
}

void Function::Impl::check(Invocation &call, const CallTensors &tensors) const {
  const PortChecker check = call.checker();
  const BufferSet *read = call.isForward() ? &isReadInForward : &outline.borrowed;
  check.values(plan.arguments, tensors.arguments, "arguments", read);
  check.values(plan.parameters, tensors.parameters, "parameters", read);
  for (const auto &[index, pair] : loaded->given)
    if (!tensors.parameters[index].isAbsent())
      fail("expected no tensor for {}, since it takes the casts of that",
           plan.buffers[plan.parameters[index].value].describe());
  if (call.isForward()) {
    plan.deriveDims(call.size.dims);
    return check.values(plan.results, tensors.results, "results");
  }
  check.gradients(plan.results, tensors.resultGradients, "result gradients");
  check.gradients(plan.arguments, tensors.argumentGradients, "argument gradients");
  check.gradients(plan.parameters, tensors.parameterGradients, "parameter gradients");
  for (const Port &port : plan.arguments)
    if (const Buffer &buffer = plan.buffers[port.value];
        std::ranges::count(buffer.shapeAt(call.size.dims), Shape::dynamic) > 0)
      fail("no tensor of this call tells the size of {}; pass at least its shape",
           buffer.describe());
  plan.deriveDims(call.size.dims);
}

void Function::Impl::supplyCasts(Invocation &call, std::span<const CastViews> casts) const {
  if (casts.size() != loaded->given.size())
    fail("expected the casts of {} parameters, but got those of {}", loaded->given.size(),
         casts.size());
  auto supply = [&](const WeightCast *cast, const CastViews::Cast &views, std::string_view which) {
    if (!cast || !cast->inverseScales)
      return;
    const std::string &weight = plan.buffers[cast->parameter].name;
    if (call.needed[cast->matrix] && !views.matrix)
      fail("this call reads the {} cast of '{}', but did not get it", which, weight);
    if (views.matrix && views.format != loaded->formats.at(cast))
      fail("the {} cast of '{}' was made for another shape, recipe or device", which, weight);
    call.supply(cast->matrix, views.matrix);
    call.supply(*cast->inverseScales, views.scales);
  };
  for (auto views = casts.begin(); const auto &[index, pair] : loaded->given) {
    supply(pair.forward, views->forward, "forward");
    supply(pair.backward, (views++)->backward, "backward");
  }
}

std::shared_ptr<const Schedule> Function::Impl::scheduleFor(const Invocation &call) {
  const std::scoped_lock lock(loaded->mutex);
  return executable.scheduler.scheduleFor(call.kind == PassKind::Inference ? nullptr : saved,
                                          call.size);
}

void Function::Impl::run(PassKind kind, const CallTensors &tensors, std::span<std::byte> tape,
                         const FunctionOptions &options) try {
  executable.refuseCapture(options.stream);
  Invocation call = executable.makeInvocation(kind);
  check(call, tensors);
  const std::shared_ptr<const Schedule> schedule = scheduleFor(call);
  checkBytes(executable.device, tape, schedule->bytes.tape, "a tape");
  for (std::size_t index = 0; index < plan.histories.size(); ++index)
    call.supplyHistory(
        index, historyOf(executable.device, plan.buffers[plan.histories[index].history], options));
  call.bind(*schedule, tensors);
  supplyCasts(call, options.casts);
  if (options.observer) {
    if (!loaded->settings.forReports)
      fail("an observer needs a function with the setting 'forReports'");
    options.observer->attach(call, options.stream);
  }
  if (!options.groupEnds || !executable.hasRouting || kind == PassKind::Inference)
    return runInLentScratch(executable, call, tape.data(), options);

  auto &kept = alive(Internal::pointerOf(*options.groupEnds));
  if (kind == PassKind::Backward) {
    if (kept.plan == &plan && kept.tape == tape.data() && kept.dims == call.size.dims)
      call.keptEnds = &kept.ends;
    return runInLentScratch(executable, call, tape.data(), options);
  }
  kept.plan = nullptr;
  kept.ends.clear();
  call.keptEnds = &kept.ends;
  runInLentScratch(executable, call, tape.data(), options);
  kept.plan = &plan;
  kept.tape = tape.data();
  kept.dims = call.size.dims;
} catch (const OutOfMemoryError &) {
  throw;
} catch (const Error &error) {
  fail("function '{}': {}", name, error.what());
}

BufferId Function::Impl::portAt(const std::vector<Port> &ports, std::string_view what,
                                std::size_t index) const {
  if (index >= ports.size())
    fail("'{}' has {} {}, so there is none at position {}", name, ports.size(), what, index);
  return ports[index].value;
}

Function::Function(const Device &device, const Module &module, Checkpoint policy,
                   WeightCasts weightCasts)
    : Function(device, module, FunctionSettings{.policy = policy, .weightCasts = weightCasts}) {}

Function::Function(const Device &device, const Module &module, const FunctionSettings &settings) {
  checkPolicy(settings.policy);
  const auto loaded = std::make_shared<LoadedFunction>(device, module, settings);
  impl = std::make_shared<Impl>(loaded, loaded->executable.scheduler.saveSetOf(settings.policy));
}

TapeSize Function::tapeSize() const { return impl->tapeSize; }

std::size_t Function::scratchBytes(std::int64_t tokens) const {
  if (tokens < 0)
    fail("expected at least 0 tokens, but got {}", tokens);
  const Dims dims = impl->plan.dimsForTokens(tokens);
  const std::scoped_lock lock(impl->loaded->mutex);
  return impl->executable.scheduler.scheduleFor(impl->saved, {dims})->bytes.scratch;
}

bool Function::needsArgument(std::size_t index) const {
  return impl->outline.borrowed[impl->portAt(impl->plan.arguments, "arguments", index)];
}

bool Function::needsParameter(std::size_t index) const {
  return impl->outline.borrowed[impl->portAt(impl->plan.parameters, "parameters", index)];
}

bool Function::takesCasts(std::size_t index) const {
  impl->portAt(impl->plan.parameters, "parameters", index);
  return impl->loaded->given.contains(index);
}

CastChoice Function::castsInBackward(std::size_t index) const {
  if (!takesCasts(index))
    return {};
  auto isRead = [&](const WeightCast *cast) {
    return cast && std::ranges::any_of(impl->outline.backward.writes, [&](std::uint32_t write) {
             const DependencyGraph &graph = impl->executable.scheduler.graph;
             return std::ranges::count(graph.writes[write].sources, cast->matrix) > 0;
           });
  };
  const CastPair &pair = impl->loaded->given.at(index);
  return {.forward = isRead(pair.forward), .backward = isRead(pair.backward)};
}

bool Function::hasState() const { return !impl->plan.histories.empty(); }

std::vector<std::string> Function::historyNames() const {
  std::vector<std::string> names;
  for (const HistoryPort &port : impl->plan.histories) {
    const Buffer &buffer = impl->plan.buffers[port.history];
    std::ranges::move(buffer.history.namesFor(buffer.name), std::back_inserter(names));
  }
  return names;
}

void Function::forward(List<TensorView> arguments, List<TensorView> parameters,
                       List<TensorView> results, std::span<std::byte> tape,
                       const FunctionOptions &options) const {
  impl->run(PassKind::Forward,
            {.arguments = arguments, .parameters = parameters, .results = results}, tape, options);
}

void Function::infer(List<TensorView> arguments, List<TensorView> parameters,
                     List<TensorView> results, const FunctionOptions &options) const {
  impl->run(PassKind::Inference,
            {.arguments = arguments, .parameters = parameters, .results = results}, {}, options);
}

void Function::backward(List<TensorView> arguments, List<TensorView> parameters,
                        std::span<std::byte> tape, List<TensorView> resultGradients,
                        List<Gradient> argumentGradients, List<Gradient> parameterGradients,
                        const FunctionOptions &options) const {
  impl->run(PassKind::Backward,
            {.arguments = arguments,
             .parameters = parameters,
             .resultGradients = resultGradients,
             .argumentGradients = argumentGradients,
             .parameterGradients = parameterGradients},
            tape, options);
}

} // namespace f8c
