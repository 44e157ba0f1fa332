#include "f8c/Layer.h"

#include "lib/Fail.h"
#include "lib/Limits.h"
#include "runtime/Bindings.h"
#include "runtime/Histories.h"
#include "runtime/Tape.h"
#include "runtime/memory/Settle.h"

#include <atomic>

namespace f8c {
namespace {

using format::Role;
using namespace runtime;

std::uint64_t nextSerial() {
  static std::atomic<std::uint64_t> count;
  return ++count;
}

} // namespace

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
    shared->budget.add(fast->memory);
    ++shared->revision;
  }
  ~Impl() {
    shared->layerNames.erase(name);
    shared->budget.remove(fast->memory);
    ++shared->revision;
  }

  /// Runs `body`, and puts the layer's name before any error.
  template <typename Body>
  void naming(Body body) try {
    body();
  } catch (const BudgetError &error) {
    throw BudgetError(fmt::format("layer '{}': {}", name, error.what()), error.smallestBudget());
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

  void setCheckpoint(std::optional<Checkpoint> policy) {
    checkPolicy(policy.value_or(Checkpoint::None));
    changeAndSettle(*shared, fast->memory.ownPolicy, policy, nullptr);
  }

  void reserve(const ReserveOptions &options) {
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

  /// Returns a tape only in training.
  std::unique_ptr<Tape::Impl> forward(List<TensorView> inputs, List<TensorView> outputs,
                                      bool isTraining, Stream stream) {
    const Use use = shared->useOf(stream, serial);
    const std::shared_ptr<Variant> variant = shared->report ? loadForReport() : fast;
    Executor &executor = *variant->executor;
    Call &call = variant->call;
    call.reset(Call::Kind::Forward);
    checkCount(inputs.size(), arguments, "arguments");
    checkCount(outputs.size(), results, "results");
    for (std::size_t i = 0; i < arguments.size(); ++i)
      check(*variant, arguments[i].value, inputs[i]);
    deriveDims(plan, call.extents.dims);
    for (std::size_t i = 0; i < results.size(); ++i)
      check(*variant, results[i].value, outputs[i]);

    variant->memory.addCapacity(call.extents, isTraining);
    std::unique_ptr<Tape::Impl> tape = isTraining ? makeTape(variant, inputs, use) : nullptr;
    const std::shared_ptr<const Schedule> schedule =
        tape ? tape->memory.schedule : executor.scheduler.scheduleFor(nullptr, call.extents);
    call.needed = schedule->lasting;
    histories.supply(call, /*records=*/isTraining);
    Bindings bindings(*shared, executor, call, *schedule);
    for (std::size_t i = 0; i < arguments.size(); ++i)
      bindings.read(arguments[i].value, inputs[i]);
    for (std::size_t i = 0; i < parameters.size(); ++i)
      bindings.read(parameters[i].value, bound[i].value);
    for (std::size_t i = 0; i < results.size(); ++i)
      bindings.write(results[i].value, outputs[i]);
    executor.select(call, *schedule);
    bindings.allocate(use);

    std::unique_ptr<Inspector> inspector;
    if (shared->report)
      inspector = std::make_unique<Inspector>(shared->device.backend(), executor.plan(), name);
    report(call, inspector.get(), stream);
    bindings.run(tape ? tape->memory.regions() : ByRegion<std::byte *>(), stream);
    if (tape) {
      tape->memory.pool->touch(tape->memory.block, use);
      tape->inspector = std::move(inspector);
    }
    return tape;
  }

  void rebuild(const Tape::Impl *tape, List<TensorView> outputs, Stream stream) {
    Variant &variant = resume(tape, Call::Kind::Rebuild);
    Executor &executor = *variant.executor;
    Call &call = variant.call;
    const Schedule &schedule = *tape->memory.schedule;
    checkCount(outputs.size(), results, "results");
    histories.supply(call, /*records=*/false);
    Bindings bindings(*shared, executor, call, schedule);
    for (std::size_t i = 0; i < results.size(); ++i)
      if (!outputs[i].isAbsent()) {
        check(variant, results[i].value, outputs[i]);
        bindings.write(results[i].value, outputs[i]);
      }
    executor.select(call, schedule);
    auto isRead = [&](const Port &port) { return executor.reads(call, schedule, port.value); };
    for (std::size_t i = 0; i < arguments.size(); ++i)
      if (isRead(arguments[i]))
        bindings.read(arguments[i].value, argumentOf(*tape, i));
    for (std::size_t i = 0; i < parameters.size(); ++i)
      if (isRead(parameters[i]))
        bindings.read(parameters[i].value, bound[i].value);
    for (std::size_t i = 0; i < results.size(); ++i)
      if (outputs[i].isAbsent() && isRead(results[i]))
        bindings.standIn(results[i].value);

    const Use use = shared->useOf(stream, serial);
    variant.memory.revisit(tape->memory, use);
    bindings.allocate(use);
    bindings.run(tape->memory.regions(), stream);
  }

  void backward(std::unique_ptr<Tape::Impl> &given, List<TensorView> incoming,
                List<Gradient> outgoing, const BackwardOptions &options) {
    Variant &variant = resume(given.get(), Call::Kind::Backward);
    Call &call = variant.call;
    const Schedule &schedule = *given->memory.schedule;
    checkCount(incoming.size(), results, "result gradients");
    if (outgoing.size() != 0)
      checkCount(outgoing.size(), arguments, "argument gradients");
    for (std::size_t i = 0; i < results.size(); ++i)
      checkGradient(variant, results[i], incoming[i]);
    for (std::size_t i = 0; i < outgoing.size(); ++i)
      checkGradient(variant, arguments[i], outgoing[i].view);

    histories.supply(call, /*records=*/true);
    Bindings bindings(*shared, *variant.executor, call, schedule);
    auto bindGradient = [&](const Port &port, const TensorView &view, bool accumulate) {
      if (port.gradient && !view.isAbsent())
        bindings.write(*port.gradient, view, accumulate);
    };
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (schedule.borrowed[arguments[i].value])
        bindings.read(arguments[i].value, argumentOf(*given, i));
      if (outgoing.size() != 0)
        bindGradient(arguments[i], outgoing[i].view, outgoing[i].accumulate);
    }
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      if (schedule.borrowed[parameters[i].value])
        bindings.read(parameters[i].value, bound[i].value);
      const Gradient &gradient = bound[i].gradient;
      bindGradient(parameters[i], gradient.view, gradient.accumulate || options.accumulate);
    }
    for (std::size_t i = 0; i < results.size(); ++i)
      if (const std::optional<BufferId> id = results[i].gradient; id && incoming[i].isAbsent())
        bindings.standIn(*id);
      else if (id)
        bindings.read(*id, incoming[i]);
    variant.executor->select(call, schedule);

    const Use use = shared->useOf(options.stream, serial);
    variant.memory.revisit(given->memory, use);
    bindings.allocate(use);
    // From here on it overwrites the tape, which is therefore used up even if the device fails.
    std::unique_ptr<Tape::Impl> tape = std::move(given);
    report(call, tape->inspector.get(), options.stream);
    bindings.run(tape->memory.regions(), options.stream);
    tape->clear();
    usedTapes.push_back(std::move(tape));
  }

private:
  std::shared_ptr<Variant> loadForReport() {
    if (!module.artifact().for_reports)
      fail("'{}' was compiled without the code for a report; compile it with the option 'report'",
           module.name());
    std::shared_ptr<Variant> variant = forReport.lock();
    if (!variant) {
      forReport = variant = std::make_shared<Variant>(
          *shared, module, *module.artifact().for_reports, shared->report->ledger, serial);
      shared->report->loaded.push_back(variant);
    }
    return variant;
  }

  void check(Variant &variant, BufferId id, const TensorView &view) const {
    checkView(*plan.buffers[id], view, shared->device.id(), variant.call.extents.dims);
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

  /// Starts a later call on a tape.
  Variant &resume(const Tape::Impl *tape, Call::Kind kind) const {
    if (!tape)
      fail("the tape is empty or has already been used");
    Variant &variant = *tape->variant;
    if (variant.memory.layer != serial)
      fail("the tape comes from another layer");
    if (tape->step != shared->step)
      fail("the tape is from before endStep or loadState");
    variant.call.reset(kind);
    variant.call.extents = tape->extents;
    return variant;
  }

  const TensorView &argumentOf(const Tape::Impl &tape, std::size_t index) const {
    if (tape.arguments[index].isAbsent())
      fail("this call reads {}, which was dropped from the tape; supply it again first",
           describe(*plan.buffers[arguments[index].value]));
    return tape.arguments[index];
  }

  std::unique_ptr<Tape::Impl> makeTape(const std::shared_ptr<Variant> &variant,
                                       List<TensorView> inputs, const Use &use) {
    if (usedTapes.empty())
      usedTapes.push_back(std::make_unique<Tape::Impl>());
    std::unique_ptr<Tape::Impl> tape = std::move(usedTapes.back());
    usedTapes.pop_back();
    tape->shared = shared;
    tape->step = shared->step;
    tape->extents = variant->call.extents;
    tape->variant = variant;
    tape->arguments.assign(inputs.begin(), inputs.end());
    tape->memory = variant->memory.take(tape->extents, use);
    return tape;
  }

  void report(Call &call, Inspector *inspector, Stream stream) const {
    if (!inspector || !shared->report)
      return;
    inspector->startCall(shared->report->findings, call, stream);
    call.inspector = inspector;
  }

  const std::shared_ptr<SharedState> shared;
  const std::string name;
  const std::uint64_t serial = nextSerial();
  const Module module;
  const std::shared_ptr<Variant> fast =
      std::make_shared<Variant>(*shared, module, module.artifact(), shared->ledger, serial);
  /// The report owns it, and so do its tapes.
  std::weak_ptr<Variant> forReport;
  const format::PlanT &plan = fast->executor->plan();
  const std::vector<Port> arguments = findPorts(plan, Role::Argument),
                          parameters = findPorts(plan, Role::Parameter),
                          results = findPorts(plan, Role::Result);

  std::vector<Parameter> bound{parameters.size()};
  Histories histories;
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

void Layer::setCheckpoint(std::optional<Checkpoint> policy) {
  impl->naming([&] { impl->setCheckpoint(policy); });
}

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

void Layer::rebuild(const Tape &tape, List<TensorView> results, const CallOptions &options) {
  impl->naming([&] { impl->rebuild(tape.impl.get(), results, options.stream); });
}

void Layer::backward(Tape &&tape, List<TensorView> resultGradients,
                     List<Gradient> argumentGradients, const BackwardOptions &options) {
  impl->naming([&] { impl->backward(tape.impl, resultGradients, argumentGradients, options); });
}

} // namespace f8c
