#include "f8c/Layer.h"

#include "lib/Fail.h"
#include "lib/Shape.h"
#include "runtime/Bindings.h"
#include "runtime/Histories.h"
#include "runtime/Reservation.h"

#include <atomic>

namespace f8c {
namespace {

using format::Phase;
using format::Role;
using namespace runtime;

std::uint64_t nextSerial() {
  static std::atomic<std::uint64_t> count;
  return ++count;
}

/// One of a module's two plans, as a layer runs it. Both give the layer's ports the same numbers.
struct Variant {
  Variant(SharedState &shared, const Module &module, const format::ArtifactT &artifact)
      : executor(shared.executorFor(module, artifact)), saved(shared, executor->plan()),
        call(executor->plan()) {}

  const std::shared_ptr<Executor> executor;
  SavedValues saved;
  Call call;
};

} // namespace

struct Tape::Impl {
  std::shared_ptr<SharedState> shared;
  std::uint64_t layer = 0, step = 0;
  Dims dims;
  std::optional<Dims> capacity;
  std::vector<TensorView> arguments;
  std::shared_ptr<Variant> variant;
  TapeMemory memory;
  /// Set if its forward call was reported.
  std::unique_ptr<Inspector> inspector;
};

Tape::Tape() = default;
Tape::Tape(Tape &&) noexcept = default;
Tape &Tape::operator=(Tape &&) noexcept = default;
Tape::~Tape() = default;

class Layer::Impl {
public:
  Impl(std::shared_ptr<SharedState> state, std::string layerName, const Module &module,
       List<Parameter> initial)
      : shared(std::move(state)), name(std::move(layerName)), module(module) {
    if (shared->layerNames.contains(name))
      fail("this context already has a layer called '{}'", name);
    for (const Parameter &parameter : initial)
      bind(parameter);
    naming([&] {
      for (std::size_t i = 0; i < parameters.size(); ++i)
        check(*fast, parameters[i].value, bound[i].value);
    });
    histories = Histories(shared->scaling, plan, name);
    shared->layerNames.insert(name);
    ++shared->revision;
  }
  ~Impl() {
    shared->layerNames.erase(name);
    ++shared->revision;
  }

  /// Runs `body`, and puts the layer's name before any error.
  template <typename Body>
  void naming(Body body) try {
    body();
  } catch (const Error &error) {
    fail("layer '{}': {}", name, error.what());
  }

  void bind(const Parameter &parameter) {
    const auto port = std::ranges::find_if(parameters, [&](const Port &candidate) {
      return plan.buffers[candidate.value]->name == parameter.name;
    });
    if (port == parameters.end())
      fail("layer '{}' has no parameter '{}'", name, parameter.name);
    naming([&] {
      check(*fast, port->value, parameter.value);
      checkGradient(*fast, *port, parameter.gradient.view);
    });
    Parameter &current = bound[port - parameters.begin()];
    shared->revision += current == parameter ? 0 : 1;
    current = parameter;
  }

  void reserve(const ReserveOptions &options) { reservation.grow(options, serial); }

  /// Returns a tape only in training.
  std::unique_ptr<Tape::Impl> forward(List<TensorView> inputs, List<TensorView> outputs,
                                      bool isTraining, Stream stream) {
    const Use use = shared->useOf(stream, serial);
    const std::shared_ptr<Variant> variant = shared->report ? loadForReport() : fast;
    Call &call = variant->call;
    call.reset(Phase::Forward, variant == fast ? reservation.capacity() : noCapacity);
    checkCount(inputs.size(), arguments, "arguments");
    checkCount(outputs.size(), results, "results");
    for (std::size_t i = 0; i < arguments.size(); ++i)
      check(*variant, arguments[i].value, inputs[i]);
    deriveDims(plan, call.request.dims);
    for (std::size_t i = 0; i < results.size(); ++i)
      check(*variant, results[i].value, outputs[i]);

    std::unique_ptr<Tape::Impl> tape = isTraining ? makeTape(variant, inputs, use) : nullptr;
    std::unique_ptr<Inspector> inspector;
    if (shared->report)
      inspector =
          std::make_unique<Inspector>(shared->device.backend(), variant->executor->plan(), name);
    supplyState(*variant, tape.get(), inspector.get(), stream);
    Bindings bindings(*shared, call, use, stream);
    for (std::size_t i = 0; i < arguments.size(); ++i)
      bindings.read(arguments[i].value, inputs[i]);
    for (std::size_t i = 0; i < parameters.size(); ++i)
      bindings.read(parameters[i].value, bound[i].value);
    for (std::size_t i = 0; i < results.size(); ++i)
      bindings.write(results[i].value, outputs[i]);
    bindings.run(*variant->executor);
    if (tape) {
      tape->memory.pool->touch(tape->memory.block, use);
      tape->inspector = std::move(inspector);
    }
    return tape;
  }

  void backward(std::unique_ptr<Tape::Impl> &tape, List<TensorView> incoming,
                List<Gradient> outgoing, const BackwardOptions &options) {
    checkTape(tape.get());
    Variant &variant = *tape->variant;
    Call &call = variant.call;
    call.reset(Phase::Backward, tape->capacity);
    call.request.dims = tape->dims;
    checkCount(incoming.size(), results, "result gradients");
    if (outgoing.size() != 0)
      checkCount(outgoing.size(), arguments, "argument gradients");
    for (std::size_t i = 0; i < results.size(); ++i)
      checkGradient(variant, results[i], incoming[i]);
    for (std::size_t i = 0; i < outgoing.size(); ++i)
      checkGradient(variant, arguments[i], outgoing[i].view);

    const Use use = shared->useOf(options.stream, serial);
    variant.saved.revisit(tape->memory, use);
    supplyState(variant, tape.get(), tape->inspector.get(), options.stream);
    Bindings bindings(*shared, call, use, options.stream);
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
    bindings.run(*variant.executor);

    tape->memory.block.reset();
    tape->memory.pool.reset();
    tape->inspector.reset();
    tape->variant.reset();
    usedTapes.push_back(std::move(tape));
  }

private:
  std::shared_ptr<Variant> loadForReport() {
    if (!module.artifact().for_reports)
      fail("'{}' was compiled without the code for a report; compile it with the option 'report'",
           module.name());
    std::shared_ptr<Variant> variant = forReport.lock();
    if (!variant) {
      forReport = variant =
          std::make_shared<Variant>(*shared, module, *module.artifact().for_reports);
      shared->report->loaded.push_back(variant);
    }
    return variant;
  }

  void check(Variant &variant, BufferId id, const TensorView &view) const {
    checkView(*plan.buffers[id], view, shared->device.id(), variant.call.request.dims);
  }

  void checkGradient(Variant &variant, const Port &port, const TensorView &view) const {
    if (view.isAbsent())
      return;
    if (!port.gradient)
      fail("{} takes no gradient, but got one", describe(*plan.buffers[port.value]));
    check(variant, *port.gradient, view);
  }

  static void checkCount(std::size_t count, const std::vector<Port> &ports, std::string_view what) {
    if (count != ports.size())
      fail("expected {} {}, but got {}", ports.size(), what, count);
  }

  void checkTape(const Tape::Impl *tape) const {
    if (!tape)
      fail("the tape is empty or has already been used");
    if (tape->layer != serial)
      fail("the tape comes from another layer");
    if (tape->step != shared->step)
      fail("the tape is from before endStep or loadState");
  }

  std::unique_ptr<Tape::Impl> makeTape(const std::shared_ptr<Variant> &variant,
                                       List<TensorView> inputs, const Use &use) {
    if (usedTapes.empty())
      usedTapes.push_back(std::make_unique<Tape::Impl>());
    std::unique_ptr<Tape::Impl> tape = std::move(usedTapes.back());
    usedTapes.pop_back();
    tape->shared = shared;
    tape->layer = serial;
    tape->step = shared->step;
    const Request &request = variant->call.request;
    tape->dims = request.dims;
    tape->capacity = request.capacity;
    tape->variant = variant;
    tape->arguments.assign(inputs.begin(), inputs.end());
    tape->memory = variant->saved.take(request, use);
    return tape;
  }

  /// Without a tape nothing is kept or recorded, so the work for it does not run.
  void supplyState(Variant &variant, const Tape::Impl *tape, Inspector *inspector,
                   Stream stream) const {
    histories.supply(variant.call, /*records=*/tape != nullptr);
    if (tape)
      variant.saved.supply(variant.call, tape->memory.block.get());
    if (inspector && shared->report) {
      inspector->startCall(shared->report->findings, variant.call.request, stream);
      variant.call.inspector = inspector;
    }
  }

  static inline const std::optional<Dims> noCapacity;

  const std::shared_ptr<SharedState> shared;
  const std::string name;
  const std::uint64_t serial = nextSerial();
  const Module module;
  const std::shared_ptr<Variant> fast =
      std::make_shared<Variant>(*shared, module, module.artifact());
  /// The report owns it, and so do its tapes.
  std::weak_ptr<Variant> forReport;
  const format::PlanT &plan = fast->executor->plan();
  const std::vector<Port> arguments = findPorts(plan, Role::Argument),
                          parameters = findPorts(plan, Role::Parameter),
                          results = findPorts(plan, Role::Result);

  std::vector<Parameter> bound{parameters.size()};
  Histories histories;
  Reservation reservation{*shared, *fast->executor, fast->saved};
  /// Kept for their host memory.
  std::vector<std::unique_ptr<Tape::Impl>> usedTapes;
};

Layer::Layer(Context &context, const std::string &name, const Module &module,
             List<Parameter> parameters)
    : impl(std::make_unique<Impl>(context.impl, name, module, parameters)) {}
Layer::Layer(Layer &&) noexcept = default;
Layer &Layer::operator=(Layer &&) noexcept = default;
Layer::~Layer() = default;

void Layer::bind(const Parameter &parameter) { impl->bind(parameter); }

void Layer::reserve(const ReserveOptions &options) {
  impl->naming([&] { impl->reserve(options); });
}

Tape Layer::forward(List<TensorView> arguments, List<TensorView> results,
                    const CallOptions &options) {
  Tape tape;
  impl->naming(
      [&] { tape.impl = impl->forward(arguments, results, /*isTraining=*/true, options.stream); });
  return tape;
}

void Layer::infer(List<TensorView> arguments, List<TensorView> results,
                  const CallOptions &options) {
  impl->naming([&] { impl->forward(arguments, results, /*isTraining=*/false, options.stream); });
}

void Layer::backward(Tape &&tape, List<TensorView> resultGradients,
                     List<Gradient> argumentGradients, const BackwardOptions &options) {
  impl->naming([&] { impl->backward(tape.impl, resultGradients, argumentGradients, options); });
}

} // namespace f8c
