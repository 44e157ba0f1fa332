#include "lib/support/Limits.h"
#include "runtime/api/LayerImpl.h"

#include <atomic>

namespace f8c {

using namespace runtime;

namespace {

std::uint64_t nextSerial() {
  static std::atomic<std::uint64_t> count;
  return ++count;
}

} // namespace

Layer::Impl::Impl(std::shared_ptr<Context::Impl> owner, std::string layerName, const Module &module,
                  List<Parameter> initial)
    : context(std::move(owner)), name(std::move(layerName)), serial(nextSerial()), module(module) {
  if (context->layerNames.contains(name))
    fail("this context already has a layer called '{}'", name);
  named([&] {
    for (const Parameter &parameter : initial)
      bind(parameter);
    for (std::size_t i = 0; i < bound.size(); ++i)
      fast->invocation.checker().value(plan.parameters[i].value, bound[i].value);
  });
  histories = context->scaling.addAll(plan, name);

  ContextMemory &memory = context->memory;
  if (context->sharding)
    weightSources.push_back(std::make_unique<Sharding::Weights>(
        *context->sharding, ShardedLayer{name, *fast->loaded->sharded, *fast->executable.program,
                                         fast->memory, bound, histories}));
  else
    weightSources.push_back(std::make_unique<PlainWeights>(bound));
  if (memory.keepsCasts)
    weightSources.push_back(
        std::make_unique<WeightCastCache>(memory.allocator, fast->memory, memory.counters));

  context->layerNames.insert(name);
  gradients = &context->gradients.add(bound);
  memory.planner.add(fast->memory);
  ++memory.counters.revision;
}

Layer::Impl::~Impl() {
  context->layerNames.erase(name);
  context->gradients.remove(*gradients);
  Borrows::closeAll(this);
  context->memory.planner.remove(fast->memory);
  ++context->memory.counters.revision;
}

void Layer::Impl::refuseOverlappingCall() const {
  if (isInCall)
    fail("it is in another call, and the calls of one layer must be ordered");
}

std::size_t Layer::Impl::indexOf(const std::string &parameter) const {
  for (std::size_t index = 0; index < plan.parameters.size(); ++index)
    if (plan.buffers[plan.parameters[index].value].name == parameter)
      return index;
  fail("it has no parameter '{}'", parameter);
}

void Layer::Impl::bindGradient(const std::string &parameter, const Gradient &gradient) {
  const std::size_t index = indexOf(parameter);
  fast->invocation.checker().gradient(plan.parameters[index], gradient.view);
  const Gradient before = std::exchange(bound[index].gradient, gradient);
  context->memory.counters.revision += before == gradient ? 0 : 1;
  context->gradients.rebind(*gradients, index, /*hasMoved=*/before.view != gradient.view,
                            /*bindsWeight=*/false);
}

void Layer::Impl::bind(const Parameter &parameter) {
  const std::size_t index = indexOf(parameter.name);
  const Port &port = plan.parameters[index];
  fast->invocation.checker().value(port.value, parameter.value);
  fast->invocation.checker().gradient(port, parameter.gradient.view);
  for (const std::unique_ptr<WeightSource> &source : weightSources)
    source->rebind(index, parameter.value);

  Parameter &current = bound[index];
  context->memory.counters.revision += current == parameter ? 0 : 1;
  const bool valueMoves = current.value != parameter.value,
             hasMoved = valueMoves || current.gradient.view != parameter.gradient.view;
  current = parameter;
  servedForward[index] = false;
  if (valueMoves)
    Borrows::rebind(this, port.value, parameter.value);
  if (gradients)
    context->gradients.rebind(*gradients, index, hasMoved, /*bindsWeight=*/true);
}

void Layer::Impl::setCheckpoint(std::optional<Checkpoint> policy) {
  checkPolicy(policy.value_or(Checkpoint::None));
  context->changeMemory(fast->memory.ownPolicy, policy);
}

void Layer::Impl::reserve(const ReserveOptions &options) {
  if (options.tokens < 0 || options.tapes < 0 || options.tapes > maxReservedTapes)
    fail("cannot reserve {} tokens and {} tapes: neither may be negative, and the most tapes is "
         "{}",
         options.tokens, options.tapes, maxReservedTapes);
  const Submission submission = context->submissionOn(options.stream, serial);
  if (submission.capture || context->memory.runningGraph)
    fail("cannot reserve during a capture or a graph's step");
  ReserveRequest request = fast->memory.request.value_or(ReserveRequest());
  request.tokens = std::max(request.tokens, options.tokens);
  request.tapes = std::max(request.tapes, options.tapes);
  request.streams.insert(submission.stream);
  context->changeMemory(fast->memory.request, {request}, &fast->memory);
}

std::string Layer::Impl::describeForRanks() const {
  std::string text = fmt::format("makes a layer '{}'\n{}", name, fast->loaded->sharded->describe());
  for (const Parameter &parameter : bound)
    text += fmt::format("binds {} gradient for '{}'\n",
                        parameter.gradient.view.isAbsent() ? "no" : "a", parameter.name);
  return text + fmt::format("has ops and recipes with the checksum {:016x} in layer '{}'",
                            artifactOf(module).digest, name);
}

std::vector<WideGather> Layer::Impl::wideGathers() const {
  const ShardedPlan *sharded = fast->loaded->sharded.get();
  return sharded ? sharded->wideGathers() : std::vector<WideGather>();
}

Layer::Layer(Context &context, const std::string &name, const Module &module,
             List<Parameter> parameters) {
  const auto lock = alive(context.impl).mutex.lock();
  // If the ranks disagree, this is destroyed before the lock is.
  std::unique_ptr<Impl> made;
  auto make = [&] { made = std::make_unique<Impl>(context.impl, name, module, parameters); };
  if (Sharding *sharding = context.impl->sharding.get()) {
    // Every rank starts afresh, whether or not it gets as far as adding the layer.
    sharding->invalidate();
    sharding->communicator().agreeOn([&] { return make(), made->describeForRanks(); });
  } else {
    make();
  }
  impl = std::move(made);
}

Layer::Layer(Layer &&) noexcept = default;
Layer &Layer::operator=(Layer &&other) noexcept {
  replaceImpl(impl, std::move(other.impl));
  return *this;
}
Layer::~Layer() { replaceImpl(impl); }

void Layer::bind(const Parameter &parameter) {
  alive(impl).change([&] { impl->bind(parameter); });
}

void Layer::bindGradient(const std::string &parameter, const Gradient &gradient) {
  alive(impl).change([&] { impl->bindGradient(parameter, gradient); });
}

void Layer::setCheckpoint(std::optional<Checkpoint> policy) {
  alive(impl).change([&] { impl->setCheckpoint(policy); });
}

void Layer::reserve(const ReserveOptions &options) {
  alive(impl).change([&] { impl->reserve(options); });
}

std::vector<WideGather> Layer::wideGathers() const { return alive(impl).wideGathers(); }

Tape Layer::forward(List<TensorView> arguments, List<TensorView> results,
                    const CallOptions &options) {
  Tape tape;
  alive(impl).named(
      [&] { tape.impl = impl->forward(PassKind::Forward, arguments, results, options.stream); });
  return tape;
}

void Layer::infer(List<TensorView> arguments, List<TensorView> results,
                  const CallOptions &options) {
  alive(impl).named(
      [&] { impl->forward(PassKind::Inference, arguments, results, options.stream); });
}

void Layer::rebuild(const Tape &tape, List<TensorView> results, const CallOptions &options) {
  alive(impl).named([&] { impl->rebuild(tape.impl, results, options.stream); });
}

void Layer::backward(Tape &&tape, List<TensorView> resultGradients,
                     List<Gradient> argumentGradients, const BackwardOptions &options) {
  alive(impl).named(
      [&] { impl->backward(tape.impl, resultGradients, argumentGradients, options); });
}

} // namespace f8c
