#include "f8c/Layer.h"

#include "lib/Fail.h"
#include "lib/Shape.h"
#include "runtime/Bindings.h"
#include "runtime/Histories.h"
#include "runtime/SharedState.h"

#include <atomic>

namespace f8c {
namespace {

using format::Phase;
using format::Role;
using namespace runtime;

std::uint64_t nextSerial() {
  static std::atomic<std::uint64_t> count;
  return count++;
}

} // namespace

struct Tape::Impl {
  std::shared_ptr<SharedState> shared;
  std::uint64_t layer, step;
  Dims dims;
  std::vector<TensorView> arguments;
  Pool::Lease memory;
};

Tape::Tape() = default;
Tape::Tape(Tape &&) noexcept = default;
Tape &Tape::operator=(Tape &&) noexcept = default;
Tape::~Tape() = default;

class Layer::Impl {
public:
  Impl(std::shared_ptr<SharedState> state, std::string layerName, const Module &module,
       List<Parameter> initial)
      : shared(std::move(state)), name(std::move(layerName)),
        executor(shared->executorFor(module)) {
    if (shared->layerNames.contains(name))
      fail("this context already has a layer called '{}'", name);
    for (const Parameter &parameter : initial)
      bind(parameter);
    for (std::size_t i = 0; i < parameters.size(); ++i)
      check(parameters[i].value, bound[i].value);
    histories = Histories(shared->scaling, plan, name);
    shared->layerNames.insert(name);
  }
  ~Impl() { shared->layerNames.erase(name); }

  void bind(const Parameter &parameter) {
    const auto port = std::ranges::find_if(parameters, [&](const Port &candidate) {
      return plan.buffers[candidate.value]->name == parameter.name;
    });
    if (port == parameters.end())
      fail("layer '{}' has no parameter '{}'", name, parameter.name);
    check(port->value, parameter.value);
    checkGradient(*port, parameter.gradient.view);
    bound[port - parameters.begin()] = parameter;
  }

  /// Returns a tape only in training.
  std::unique_ptr<Tape::Impl> forward(List<TensorView> inputs, List<TensorView> outputs,
                                      bool isTraining, Stream stream) {
    call.reset(Phase::Forward);
    checkCount(inputs.size(), arguments, "arguments");
    checkCount(outputs.size(), results, "results");
    for (std::size_t i = 0; i < arguments.size(); ++i)
      check(arguments[i].value, inputs[i]);
    for (std::size_t i = 0; i < results.size(); ++i)
      check(results[i].value, outputs[i]);

    std::unique_ptr<Tape::Impl> tape;
    if (isTraining) {
      if (!weightCasts)
        weightCasts = backend().allocate(placeInOrder(saved.ofLayer, nullptr));
      tape = std::make_unique<Tape::Impl>(
          Tape::Impl{shared,
                     serial,
                     shared->step,
                     call.request.dims,
                     {inputs.begin(), inputs.end()},
                     shared->tapes.take(placeInOrder(saved.ofTape, nullptr))});
    }
    supplyState(tape.get());
    Bindings bindings(backend(), shared->scratch, call, stream);
    for (std::size_t i = 0; i < arguments.size(); ++i)
      bindings.read(arguments[i].value, inputs[i]);
    for (std::size_t i = 0; i < parameters.size(); ++i)
      bindings.read(parameters[i].value, bound[i].value);
    for (std::size_t i = 0; i < results.size(); ++i)
      bindings.write(results[i].value, outputs[i]);
    executor->run(call, shared->scratch, stream);
    bindings.finish();
    return tape;
  }

  void backward(const Tape::Impl *tape, List<TensorView> incoming, List<Gradient> outgoing,
                const BackwardOptions &options) {
    checkTape(tape);
    call.reset(Phase::Backward);
    call.request.dims = tape->dims;
    checkCount(incoming.size(), results, "result gradients");
    if (outgoing.size() != 0)
      checkCount(outgoing.size(), arguments, "argument gradients");
    for (std::size_t i = 0; i < results.size(); ++i)
      checkGradient(results[i], incoming[i]);
    for (std::size_t i = 0; i < outgoing.size(); ++i)
      checkGradient(arguments[i], outgoing[i].view);

    supplyState(tape);
    Bindings bindings(backend(), shared->scratch, call, options.stream);
    auto bindInput = [&](const Port &port, const TensorView &value, const Gradient &gradient) {
      if (port.isReadInBackward)
        bindings.read(port.value, value);
      if (port.gradient && !gradient.view.isAbsent())
        bindings.write(*port.gradient, gradient.view, gradient.accumulate);
    };
    for (std::size_t i = 0; i < arguments.size(); ++i)
      bindInput(arguments[i], tape->arguments[i], outgoing.size() != 0 ? outgoing[i] : Gradient());
    for (std::size_t i = 0; i < parameters.size(); ++i)
      bindInput(parameters[i], bound[i].value,
                {bound[i].gradient.view, bound[i].gradient.accumulate || options.accumulate});
    for (std::size_t i = 0; i < results.size(); ++i)
      if (const std::optional<BufferId> id = results[i].gradient; id && incoming[i].isAbsent())
        bindings.readZeros(*id, byteSize(*plan.buffers[*id], tape->dims));
      else if (id)
        bindings.read(*id, incoming[i]);
    executor->run(call, shared->scratch, options.stream);
    bindings.finish();
  }

private:
  Backend &backend() const { return shared->device.backend(); }

  void check(BufferId id, const TensorView &view) {
    try {
      checkView(*plan.buffers[id], view, backend().id(), call.request.dims);
    } catch (const Error &error) {
      fail("layer '{}': {}", name, error.what());
    }
  }

  void checkGradient(const Port &port, const TensorView &view) {
    if (view.isAbsent())
      return;
    if (!port.gradient)
      fail("layer '{}': {} takes no gradient, but got one", name,
           describe(*plan.buffers[port.value]));
    check(*port.gradient, view);
  }

  void checkCount(std::size_t count, const std::vector<Port> &ports, std::string_view what) const {
    if (count != ports.size())
      fail("layer '{}': expected {} {}, but got {}", name, ports.size(), what, count);
  }

  void checkTape(const Tape::Impl *tape) const {
    if (!tape)
      fail("layer '{}': the tape is empty or has already been used", name);
    if (tape->layer != serial)
      fail("layer '{}': the tape comes from another layer", name);
    if (tape->step != shared->step)
      fail("layer '{}': the tape is from before endStep or loadState", name);
  }

  /// Returns the size of `ids` laid end to end, and supplies them from `base` unless it is null.
  std::size_t placeInOrder(const std::vector<BufferId> &ids, void *base) {
    std::int64_t offset = 0;
    for (BufferId id : ids) {
      if (base)
        call.supply(id, static_cast<std::byte *>(base) + offset);
      offset += roundUp(static_cast<std::int64_t>(byteSize(*plan.buffers[id], call.request.dims)),
                        alignment);
    }
    return offset;
  }

  /// Without a tape nothing is kept or recorded, so the work for it does not run.
  void supplyState(const Tape::Impl *tape) {
    histories.supply(call, /*records=*/tape != nullptr);
    if (tape) {
      placeInOrder(saved.ofLayer, weightCasts.get());
      placeInOrder(saved.ofTape, tape->memory.get());
    }
  }

  const std::shared_ptr<SharedState> shared;
  const std::string name;
  const std::uint64_t serial = nextSerial();
  const std::shared_ptr<Executor> executor;
  const format::PlanT &plan = executor->plan();
  const std::vector<Port> arguments = findPorts(plan, Role::Argument),
                          parameters = findPorts(plan, Role::Parameter),
                          results = findPorts(plan, Role::Result);
  const SavedBuffers saved{plan};

  std::vector<Parameter> bound{parameters.size()};
  Histories histories;
  Memory weightCasts;
  Call call{plan};
};

Layer::Layer(Context &context, const std::string &name, const Module &module,
             List<Parameter> parameters)
    : impl(std::make_unique<Impl>(context.impl, name, module, parameters)) {}
Layer::Layer(Layer &&) noexcept = default;
Layer &Layer::operator=(Layer &&) noexcept = default;
Layer::~Layer() = default;

void Layer::bind(const Parameter &parameter) { impl->bind(parameter); }

Tape Layer::forward(List<TensorView> arguments, List<TensorView> results,
                    const CallOptions &options) {
  Tape tape;
  tape.impl = impl->forward(arguments, results, /*isTraining=*/true, options.stream);
  return tape;
}

void Layer::infer(List<TensorView> arguments, List<TensorView> results,
                  const CallOptions &options) {
  impl->forward(arguments, results, /*isTraining=*/false, options.stream);
}

void Layer::backward(Tape &&tape, List<TensorView> resultGradients,
                     List<Gradient> argumentGradients, const BackwardOptions &options) {
  impl->backward(tape.impl.get(), resultGradients, argumentGradients, options);
  tape.impl.reset();
}

} // namespace f8c
