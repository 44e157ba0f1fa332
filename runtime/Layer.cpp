#include "runtime/Layer.h"

#include "lib/support/Limits.h"
#include "runtime/memory/Settle.h"

#include <atomic>

namespace f8c {
namespace {

using namespace runtime;

std::uint64_t nextSerial() {
  static std::atomic<std::uint64_t> count;
  return ++count;
}

} // namespace

Layer::Impl::Impl(std::shared_ptr<SharedState> state, std::string layerName, const Module &module,
                  List<Parameter> initial)
    : SharedOwner(std::move(state)), name(std::move(layerName)), serial(nextSerial()),
      module(module) {
  if (shared->layerNames.contains(name))
    fail("this context already has a layer called '{}'", name);
  enter([&] {
    for (const Parameter &parameter : initial)
      bind(parameter);
    for (std::size_t i = 0; i < parameters.size(); ++i)
      checker(*fast).value(parameters[i].value, bound[i].value);
  });
  if (shared->keepsCasts)
    held.emplace(shared->ledger, fast->executor->scheduler.flow);
  histories = Histories(shared->scaling, plan, name);
  if (shared->sharding) {
    Call state(plan);
    histories.supply(state, /*records=*/true);
    sharded = std::make_unique<ShardedLayer>(name, *fast->executor, fast->memory, bound,
                                             std::move(state.addresses));
    shared->sharding->add(*sharded);
  }
  shared->layerNames.insert(name);
  gradients = &shared->gradients.add(bound);
  shared->budget.add(fast->memory);
  ++shared->revision;
}

Layer::Impl::~Impl() {
  lockToTheEnd();
  if (sharded)
    shared->sharding->remove(*sharded);
  shared->layerNames.erase(name);
  shared->gradients.remove(*gradients);
  Borrows::closeAll(this);
  shared->budget.remove(fast->memory);
  ++shared->revision;
}

std::size_t Layer::Impl::indexOf(const std::string &parameter) const {
  for (std::size_t index = 0; index < parameters.size(); ++index)
    if (plan.buffers[parameters[index].value]->name == parameter)
      return index;
  fail("it has no parameter '{}'", parameter);
}

void Layer::Impl::bindGradient(const std::string &parameter, const Gradient &gradient) {
  const std::size_t index = indexOf(parameter);
  checker(*fast).gradient(parameters[index], gradient.view);
  const Gradient before = std::exchange(bound[index].gradient, gradient);
  shared->revision += before == gradient ? 0 : 1;
  shared->gradients.rebind(*gradients, index, /*hasMoved=*/before.view != gradient.view,
                           /*bindsWeight=*/false);
}

void Layer::Impl::bind(const Parameter &parameter) {
  const std::size_t index = indexOf(parameter.name);
  const Port &port = parameters[index];
  checker(*fast).value(port.value, parameter.value);
  checker(*fast).gradient(port, parameter.gradient.view);
  Parameter &current = bound[index];
  if (sharded && shared->sharding->gatherer.isReading() && parameter.value != current.value)
    fail("the shard of '{}' is in use until endStep; call forgetWeights to rebind it now",
         parameter.name);
  if (held) {
    held->outdate(port.value);
    fast->memory.values.outdate();
  }
  shared->revision += current == parameter ? 0 : 1;
  const bool valueMoves = current.value != parameter.value,
             hasMoved = valueMoves || current.gradient.view != parameter.gradient.view;
  current = parameter;
  servedForward[index] = false;
  if (valueMoves)
    Borrows::rebind(this, port.value, parameter.value);
  if (gradients)
    shared->gradients.rebind(*gradients, index, hasMoved, /*bindsWeight=*/true);
}

void Layer::Impl::setCheckpoint(std::optional<Checkpoint> policy) {
  checkPolicy(policy.value_or(Checkpoint::None));
  changeAndSettle(*shared, fast->memory.ownPolicy, policy, nullptr);
}

void Layer::Impl::reserve(const ReserveOptions &options) {
  if (options.tokens < 0 || options.tapes < 0 || options.tapes > maxReservedTapes)
    fail("cannot reserve {} tokens and {} tapes: neither may be negative, and the most tapes is "
         "{}",
         options.tokens, options.tapes, maxReservedTapes);
  const Use use = shared->useOf(options.stream, serial);
  if (use.capture || shared->graph)
    fail("cannot reserve during a capture or a graph's step");
  Request request = fast->memory.request.value_or(Request());
  request.tokens = std::max(request.tokens, options.tokens);
  request.tapes = std::max(request.tapes, options.tapes);
  request.streams.insert(use.stream);
  changeAndSettle(*shared, fast->memory.request, {request}, &fast->memory);
}

std::string Layer::Impl::describeForRanks() const {
  std::string text = fmt::format("makes a layer '{}'\n{}", name, sharded->plan().describe());
  for (const Parameter &parameter : bound)
    text += fmt::format("binds {} gradient for '{}'\n",
                        parameter.gradient.view.isAbsent() ? "no" : "a", parameter.name);
  return text + fmt::format("has ops and recipes with the checksum {:016x} in layer '{}'",
                            artifactOf(module).digest, name);
}

std::vector<WideGather> Layer::Impl::wideGathers() const {
  return sharded ? sharded->plan().wideGathers() : std::vector<WideGather>();
}

PortChecker Layer::Impl::checker(Variant &variant) const {
  return {plan, shared->device.id(), variant.call.extents.dims};
}

Layer::Layer(Context &context, const std::string &name, const Module &module,
             List<Parameter> parameters) {
  const auto lock = alive(context.impl).lock();
  auto make = [&] { impl = std::make_unique<Impl>(context.impl, name, module, parameters); };
  Sharding *sharding = context.impl->sharding.get();
  if (!sharding) {
    make();
    return;
  }
  // All ranks start afresh, however far each gets.
  sharding->unsettle();
  sharding->tools.transport.agreeOn([&] { return make(), impl->describeForRanks(); });
}

Layer::Layer(Layer &&) noexcept = default;
Layer &Layer::operator=(Layer &&) noexcept = default;
Layer::~Layer() = default;

void Layer::bind(const Parameter &parameter) {
  alive(impl).enter([&] { impl->bind(parameter); });
}

void Layer::bindGradient(const std::string &parameter, const Gradient &gradient) {
  alive(impl).enter([&] { impl->bindGradient(parameter, gradient); });
}

void Layer::setCheckpoint(std::optional<Checkpoint> policy) {
  alive(impl).enter([&] { impl->setCheckpoint(policy); });
}

void Layer::reserve(const ReserveOptions &options) {
  alive(impl).enter([&] { impl->reserve(options); });
}

std::vector<WideGather> Layer::wideGathers() const { return alive(impl).wideGathers(); }

Tape Layer::forward(List<TensorView> arguments, List<TensorView> results,
                    const CallOptions &options) {
  Tape tape;
  alive(impl).enter(
      [&] { tape.impl = impl->forward(arguments, results, /*isTraining=*/true, options.stream); });
  return tape;
}

void Layer::infer(List<TensorView> arguments, List<TensorView> results,
                  const CallOptions &options) {
  alive(impl).enter(
      [&] { impl->forward(arguments, results, /*isTraining=*/false, options.stream); });
}

void Layer::rebuild(const Tape &tape, List<TensorView> results, const CallOptions &options) {
  alive(impl).enter([&] { impl->rebuild(tape.impl.get(), results, options.stream); });
}

void Layer::backward(Tape &&tape, List<TensorView> resultGradients,
                     List<Gradient> argumentGradients, const BackwardOptions &options) {
  alive(impl).enter(
      [&] { impl->backward(tape.impl, resultGradients, argumentGradients, options); });
}

} // namespace f8c
