#include "lib/support/Fail.h"
#include "lib/support/Shape.h"
#include "runtime/Bindings.h"
#include "runtime/FunctionState.h"
#include "runtime/memory/Settle.h"

namespace f8c {

using namespace runtime;

class Function::Impl {
public:
  Impl(const Device &device, const Module &module, Checkpoint policy, WeightCasts weightCasts)
      : device(device),
        executor(device, module, artifactOf(module), /*sharding=*/nullptr,
                 weightCasts == WeightCasts::Keep ? Sharing::AsPolicySays : Sharing::NoMatrices),
        keep(executor.scheduler.keepOf(policy)), name(module.name()) {}

  /// With no tape, it infers.
  void forward(List<TensorView> inputs, List<TensorView> weights, List<TensorView> outputs,
               std::optional<std::span<std::byte>> tape, const FunctionOptions &options);
  void backward(List<TensorView> inputs, List<TensorView> weights, std::span<std::byte> tape,
                List<TensorView> incoming, List<Gradient> ofInputs, List<Gradient> ofWeights,
                const FunctionOptions &options);

  /// Puts the module's name before any error of f8c's.
  template <typename Body>
  void enter(Body body) try {
    body();
  } catch (const OutOfMemoryError &) {
    throw;
  } catch (const Error &error) {
    fail("function '{}': {}", name, error.what());
  }

  const Device device;
  Executor executor;
  const Keep keep;
  const std::string name;
  const format::PlanT &plan = executor.plan();
  const std::vector<Port> arguments = findPorts(plan, format::Role::Argument),
                          parameters = findPorts(plan, format::Role::Parameter),
                          results = findPorts(plan, format::Role::Result);
  const std::vector<CastState> casts = findCastStates(plan);
  /// What is kept and what is borrowed are the same at every size, and no GEMM is planned for this.
  const Schedule outline{
      executor.scheduler.flow,
      Sizes(executor.scheduler.flow, {dimsForTokens(plan, 1)}, [](const GemmShape &) { return 0; }),
      orderTraining(executor.scheduler.flow, keep->values, keep->joins)};
  const TapeSize tapeSize = findTapeSize();

private:
  TapeSize findTapeSize() const;
  std::shared_ptr<const Schedule> scheduleFor(const Call &call, bool isTraining);
  History &historyOf(const format::BufferT &buffer, const FunctionOptions &options) const;
  void run(Bindings &bindings, Call &call, const Schedule &schedule,
           std::optional<std::span<std::byte>> tape, const FunctionOptions &options);

  /// Guards the scheduler.
  std::mutex mutex;
};

// Padding and blocks make a buffer grow in steps that repeat every 128 tokens, so a line that lies
// above its sizes up to 128 tokens lies above them all.
TapeSize Function::Impl::findTapeSize() const {
  constexpr std::size_t period = 128;
  TapeSize size;
  for (BufferId id = 0; id < plan.buffers.size(); ++id) {
    if (!outline.kept[id])
      continue;
    const format::BufferT &buffer = *plan.buffers[id];
    const std::size_t empty = byteSize(buffer, Dims(plan.dims));
    auto bytesFor = [&](std::size_t tokens) {
      std::size_t most = empty;
      for (std::size_t dim = 0; dim < plan.dims; ++dim) {
        Dims dims(plan.dims, 1);
        dims[dim] = static_cast<std::int64_t>(tokens);
        deriveDims(plan, dims);
        most = std::max(most, byteSize(buffer, dims));
      }
      return most;
    };
    const std::size_t most = bytesFor(period),
                      perToken = most > empty ? (most + period - 1) / period : 0;
    std::size_t fixed = empty;
    for (std::size_t tokens = 1; perToken > 0 && tokens < period; ++tokens)
      fixed = std::max(fixed + (tokens * perToken), bytesFor(tokens)) - (tokens * perToken);
    size.fixedBytes += aligned(fixed) + (perToken > 0 ? alignment : 0);
    size.bytesPerToken += perToken;
  }
  return size;
}

std::shared_ptr<const Schedule> Function::Impl::scheduleFor(const Call &call, bool isTraining) {
  const std::scoped_lock lock(mutex);
  return executor.scheduler.scheduleFor(isTraining ? keep : nullptr, call.extents);
}

void Function::Impl::forward(List<TensorView> inputs, List<TensorView> weights,
                             List<TensorView> outputs, std::optional<std::span<std::byte>> tape,
                             const FunctionOptions &options) {
  Call call(plan);
  const PortChecker check{plan, device.id(), call.extents.dims};
  check.values(arguments, inputs, "arguments");
  deriveDims(plan, call.extents.dims);
  check.values(parameters, weights, "parameters");
  check.values(results, outputs, "results");

  const std::shared_ptr<const Schedule> schedule = scheduleFor(call, tape.has_value());
  call.needed = schedule->lasting;
  Bindings bindings(backendOf(device), executor, call, *schedule);
  for (std::size_t i = 0; i < arguments.size(); ++i)
    bindings.read(arguments[i].value, inputs[i]);
  for (std::size_t i = 0; i < parameters.size(); ++i)
    bindings.read(parameters[i].value, weights[i]);
  for (std::size_t i = 0; i < results.size(); ++i)
    bindings.write(results[i].value, outputs[i]);
  run(bindings, call, *schedule, tape, options);
}

void Function::Impl::backward(List<TensorView> inputs, List<TensorView> weights,
                              std::span<std::byte> tape, List<TensorView> incoming,
                              List<Gradient> ofInputs, List<Gradient> ofWeights,
                              const FunctionOptions &options) {
  Call call(plan);
  call.reset(Call::Kind::Backward);
  Dims &dims = call.extents.dims;
  const PortChecker check{plan, device.id(), dims};
  check.values(arguments, inputs, "arguments", &outline.borrowed);
  check.values(parameters, weights, "parameters", &outline.borrowed);
  check.gradients(results, incoming, "result gradients");
  check.gradients(arguments, ofInputs, "argument gradients");
  check.gradients(parameters, ofWeights, "parameter gradients");
  for (const Port &port : arguments)
    if (std::ranges::count(shapeOf(*plan.buffers[port.value], dims), Shape::dynamic) > 0)
      fail("no tensor of this call tells the size of {}; pass at least its shape",
           describe(*plan.buffers[port.value]));
  deriveDims(plan, dims);

  const std::shared_ptr<const Schedule> schedule = scheduleFor(call, /*isTraining=*/true);
  Bindings bindings(backendOf(device), executor, call, *schedule);
  auto bind = [&](const std::vector<Port> &ports, List<TensorView> values,
                  List<Gradient> gradients) {
    for (std::size_t i = 0; i < ports.size(); ++i) {
      if (schedule->borrowed[ports[i].value])
        bindings.read(ports[i].value, values[i]);
      bindings.writeGradient(ports[i], gradients[i]);
    }
  };
  bind(arguments, inputs, ofInputs);
  bind(parameters, weights, ofWeights);
  for (std::size_t i = 0; i < results.size(); ++i)
    bindings.readGradient(results[i], incoming[i]);
  run(bindings, call, *schedule, tape, options);
}

History &Function::Impl::historyOf(const format::BufferT &buffer,
                                   const FunctionOptions &options) const {
  const std::string_view full = buffer.name;
  ScopedState chosen{"", options.state};
  for (const ScopedState &scope : options.scopes)
    if (scope.prefix.size() >= chosen.prefix.size() && full.starts_with(scope.prefix))
      chosen = scope;
  if (!chosen.state)
    fail("it has casts that remember their amaxes, so it needs a FunctionState for '{}'", full);
  return alive(chosen.state->impl)
      .historyFor(device, full.substr(chosen.prefix.size()), buffer, options.stream);
}

void Function::Impl::run(Bindings &bindings, Call &call, const Schedule &schedule,
                         std::optional<std::span<std::byte>> tape, const FunctionOptions &options) {
  ByRegion<std::byte *> regions;
  if (tape) {
    const std::size_t bytes = schedule.bytes.tape,
                      multiple = device.id().kind == DeviceKind::Cpu ? 64 : alignment;
    if (tape->size() < bytes)
      fail("expected a tape of at least {} bytes, but got {}", bytes, tape->size());
    if (reinterpret_cast<std::uintptr_t>(tape->data()) % multiple != 0)
      fail("expected a tape that is aligned to {} bytes, but got the address {}", multiple,
           static_cast<void *>(tape->data()));
    regions.tape = tape->data();
  }
  for (const CastState &cast : casts)
    cast.supply(call, historyOf(*plan.buffers[cast.past], options), tape.has_value());
  executor.select(call, schedule);
  std::shared_ptr<void> own;
  bindings.borrow([&](std::size_t bytes) {
    return options.scratch ? options.scratch(bytes) : (own = device.allocate(bytes)).get();
  });
  bindings.run(regions, options.stream);
}

Function::Function(const Device &device, const Module &module, Checkpoint policy,
                   WeightCasts weightCasts) {
  checkPolicy(policy);
  impl = std::make_shared<Impl>(device, module, policy, weightCasts);
}

TapeSize Function::tapeSize() const { return impl->tapeSize; }

bool Function::needsArgument(std::size_t index) const {
  if (index >= impl->arguments.size())
    fail("'{}' has {} arguments, so there is none at position {}", impl->name,
         impl->arguments.size(), index);
  return impl->outline.borrowed[impl->arguments[index].value];
}

bool Function::needsParameter(std::size_t index) const {
  if (index >= impl->parameters.size())
    fail("'{}' has {} parameters, so there is none at position {}", impl->name,
         impl->parameters.size(), index);
  return impl->outline.borrowed[impl->parameters[index].value];
}

bool Function::hasState() const { return !impl->casts.empty(); }

std::vector<std::string> Function::historyNames() const {
  std::vector<std::string> names;
  names.reserve(impl->casts.size());
  for (const CastState &cast : impl->casts)
    names.push_back(impl->plan.buffers[cast.past]->name);
  return names;
}

void Function::forward(List<TensorView> arguments, List<TensorView> parameters,
                       List<TensorView> results, std::span<std::byte> tape,
                       const FunctionOptions &options) const {
  impl->enter([&] { impl->forward(arguments, parameters, results, tape, options); });
}

void Function::infer(List<TensorView> arguments, List<TensorView> parameters,
                     List<TensorView> results, const FunctionOptions &options) const {
  impl->enter([&] { impl->forward(arguments, parameters, results, std::nullopt, options); });
}

void Function::backward(List<TensorView> arguments, List<TensorView> parameters,
                        std::span<std::byte> tape, List<TensorView> resultGradients,
                        List<Gradient> argumentGradients, List<Gradient> parameterGradients,
                        const FunctionOptions &options) const {
  impl->enter([&] {
    impl->backward(arguments, parameters, tape, resultGradients, argumentGradients,
                   parameterGradients, options);
  });
}

} // namespace f8c
