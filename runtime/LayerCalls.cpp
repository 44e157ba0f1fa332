/// The calls of a layer: each checks and binds its tensors, and runs one pass of a schedule.

#include "runtime/Layer.h"

namespace f8c {

using namespace runtime;

std::unique_ptr<Tape::Impl> Layer::Impl::forward(List<TensorView> inputs, List<TensorView> outputs,
                                                 bool isTraining, Stream stream) {
  const Use use = shared->useOf(stream, serial);
  const std::shared_ptr<Variant> variant = shared->report ? loadForReport() : fast;
  Executor &executor = *variant->executor;
  Call &call = variant->call;
  call.reset(Call::Kind::Forward);
  checker(*variant).values(arguments, inputs, "arguments");
  deriveDims(plan, call.extents.dims);
  checker(*variant).values(results, outputs, "results");

  if (sharded)
    shared->sharding->settle();
  variant->memory.addCapacity(call.extents, isTraining);
  std::unique_ptr<Tape::Impl> tape = isTraining ? makeTape(variant, use) : nullptr;
  const std::shared_ptr<const Schedule> schedule =
      tape ? tape->memory.schedule : executor.scheduler.scheduleFor(nullptr, call.extents);
  call.needed = schedule->lasting;
  histories.supply(call, /*records=*/isTraining);
  Bindings bindings(backendOf(shared->device), executor, call, *schedule);
  for (std::size_t i = 0; i < arguments.size(); ++i)
    bindings.read(arguments[i].value, inputs[i]);
  for (std::size_t i = 0; i < results.size(); ++i)
    bindings.write(results[i].value, outputs[i]);
  HeldValues *const kept = held && variant == fast ? &*held : nullptr;
  std::shared_ptr<SharedValues::Block> casts;
  if (kept) {
    casts = tape ? tape->memory.shared : variant->memory.takeHeld(*schedule, use);
    kept->offer(call, casts, shared->momentOf(use));
  }
  executor.select(call, *schedule);
  // A parameter whose casts are kept needs no copy.
  auto isRead = [&](const Port &port) {
    return !kept || executor.reads(call, *schedule, port.value);
  };
  readParameters(bindings, nullptr, std::ref(isRead));
  bindings.allocate(*shared, use);
  servedForward.assign(parameters.size(), true);

  std::unique_ptr<Inspector> inspector;
  if (shared->report)
    inspector = std::make_unique<Inspector>(backendOf(shared->device), executor.plan(), name);
  report(call, inspector.get(), stream);
  run(bindings, call, isTraining ? Visit::Kind::Forward : Visit::Kind::Inference, tape.get(),
      stream, casts ? casts->data() : nullptr);
  poisonOnFailure(outputs, stream);
  if (kept)
    kept->note(call);
  if (tape) {
    tape->memory.pool->touch(tape->memory.block, use);
    tape->inspector = std::move(inspector);
    lendTo(*tape, inputs);
  }
  return tape;
}

void Layer::Impl::rebuild(const Tape::Impl *tape, List<TensorView> outputs, Stream stream) {
  Variant &variant = resume(tape, Call::Kind::Rebuild);
  Executor &executor = *variant.executor;
  Call &call = variant.call;
  const Schedule &schedule = *tape->memory.schedule;
  PortChecker::count(results, outputs.size(), "results");
  histories.supply(call, /*records=*/false);
  Bindings bindings(backendOf(shared->device), executor, call, schedule);
  for (std::size_t i = 0; i < results.size(); ++i)
    if (!outputs[i].isAbsent()) {
      checker(variant).value(results[i].value, outputs[i]);
      bindings.write(results[i].value, outputs[i]);
    }
  call.given = &schedule.kept;
  executor.select(call, schedule);
  auto isRead = [&](const Port &port) { return executor.reads(call, schedule, port.value); };
  for (std::size_t i = 0; i < arguments.size(); ++i)
    if (isRead(arguments[i]))
      bindings.read(arguments[i].value, argumentOf(*tape, i));
  readParameters(bindings, tape, std::ref(isRead));
  for (std::size_t i = 0; i < results.size(); ++i)
    if (outputs[i].isAbsent() && isRead(results[i]))
      bindings.standIn(results[i].value);

  const Use use = shared->useOf(stream, serial);
  variant.memory.revisit(tape->memory, use);
  bindings.allocate(*shared, use);
  run(bindings, call, Visit::Kind::Rebuild, tape, stream);
  poisonOnFailure(outputs, stream);
}

void Layer::Impl::backward(std::unique_ptr<Tape::Impl> &given, List<TensorView> incoming,
                           List<Gradient> outgoing, const BackwardOptions &options) {
  Variant &variant = resume(given.get(), Call::Kind::Backward);
  Call &call = variant.call;
  const Schedule &schedule = *given->memory.schedule;
  checker(variant).gradients(results, incoming, "result gradients");
  if (outgoing.size() != 0)
    checker(variant).gradients(arguments, outgoing, "argument gradients");

  histories.supply(call, /*records=*/true);
  Bindings bindings(backendOf(shared->device), *variant.executor, call, schedule);
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (schedule.borrowed[arguments[i].value])
      bindings.read(arguments[i].value, argumentOf(*given, i));
    if (outgoing.size() != 0)
      bindings.writeGradient(arguments[i], outgoing[i]);
  }
  readParameters(bindings, given.get(),
                 [&](const Port &port) -> bool { return schedule.borrowed[port.value]; });
  const Use use = shared->useOf(options.stream, serial);
  const bool isUnseen = shared->isInCallersGraph(use);
  shared->gradients.planBackward(*gradients, options.accumulate, isUnseen);
  if (sharded)
    shared->sharding->reducer.want(*sharded, call, options);
  for (std::size_t i = 0; i < parameters.size() && !sharded; ++i)
    bindings.writeGradient(parameters[i], gradients->targets[i]);
  for (std::size_t i = 0; i < results.size(); ++i)
    bindings.readGradient(results[i], incoming[i]);
  variant.executor->select(call, schedule);

  variant.memory.revisit(given->memory, use);
  bindings.allocate(*shared, use);
  // From here on it overwrites the tape, which is therefore used up even if the device fails.
  std::unique_ptr<Tape::Impl> tape = std::move(given);
  shared->gradients.noteBackward(*gradients, options.accumulate, isUnseen);
  report(call, tape->inspector.get(), options.stream);
  if (sharded)
    shared->sharding->reducer.begin(*sharded, call, options.stream);
  run(bindings, call, Visit::Kind::Backward, tape.get(), options.stream);
  for (const Gradient &gradient : outgoing)
    poisonOnFailure({gradient.view}, options.stream);
  if (sharded)
    shared->sharding->reducer.end(*sharded, gradients->targets, options);
  tape->clear();
  usedTapes.push_back(std::move(tape));
}

// A parameter that is bound just for this call has only moved, as when a trainer gathers it again.
// One that a later forward call has used may be a newer version of the weight.
void Layer::Impl::readParameters(Bindings &bindings, const Tape::Impl *tape,
                                 const std::function<bool(const Port &)> &isRead) const {
  for (std::size_t i = 0; i < parameters.size() && !sharded; ++i) {
    if (!isRead(parameters[i]))
      continue;
    if (tape && servedForward[i] && tape->parameters[i] != bound[i].value.data)
      fail("this call reads the parameter '{}', which was rebound for a later forward call; first "
           "bind it to the values that this tape was made with",
           bound[i].name);
    bindings.read(parameters[i].value, bound[i].value);
  }
}

void Layer::Impl::run(Bindings &bindings, Call &call, Visit::Kind kind, const Tape::Impl *tape,
                      Stream stream, std::byte *casts) {
  if (sharded)
    shared->sharding->gatherer.begin(
        {sharded.get(), kind,
         kind == Visit::Kind::Backward ? tape->gather : &sharded->plan().forwardGather()},
        call, stream);
  const ByRegion<std::byte *> regions =
      tape ? tape->memory.regions() : ByRegion<std::byte *>{.shared = casts};
  shared->letOthersIn([&] { bindings.run(regions, stream); });
  // The next gather into the same memory must wait for this work, whichever stream asks for it.
  if (sharded)
    shared->sharding->tools.transport.follow(stream);
}

void Layer::Impl::poisonOnFailure(List<TensorView> written, Stream stream) const {
  if (sharded)
    shared->sharding->tools.transport.poisonOnFailure({written.begin(), written.size()}, stream);
}

std::shared_ptr<Variant> Layer::Impl::loadForReport() {
  if (!artifactOf(module).for_reports)
    fail("'{}' was compiled without the code for a report; compile it with the option 'report'",
         module.name());
  std::shared_ptr<Variant> variant = forReport.lock();
  if (!variant) {
    forReport = variant = std::make_shared<Variant>(
        *shared, module, *artifactOf(module).for_reports, shared->report->ledger, serial);
    shared->report->loaded.push_back(variant);
  }
  return variant;
}

Variant &Layer::Impl::resume(const Tape::Impl *tape, Call::Kind kind) const {
  Tape::Impl::check(tape);
  Variant &variant = *tape->variant;
  if (variant.memory.layer != serial)
    fail("the tape comes from another layer");
  if (tape->step != shared->step)
    fail("the tape is from before endStep or loadState");
  if (sharded)
    shared->sharding->settle();
  variant.call.reset(kind);
  variant.call.extents = tape->extents;
  return variant;
}

const TensorView &Layer::Impl::argumentOf(const Tape::Impl &tape, std::size_t index) const {
  if (tape.arguments[index].isAbsent())
    fail("this call reads {}, which was dropped from the tape; supply it again first",
         describe(*plan.buffers[arguments[index].value]));
  return tape.arguments[index];
}

std::unique_ptr<Tape::Impl> Layer::Impl::makeTape(const std::shared_ptr<Variant> &variant,
                                                  const Use &use) {
  if (usedTapes.empty())
    usedTapes.push_back(std::make_unique<Tape::Impl>(shared));
  std::unique_ptr<Tape::Impl> tape = std::move(usedTapes.back());
  usedTapes.pop_back();
  tape->step = shared->step;
  tape->extents = variant->call.extents;
  tape->variant = variant;
  if (sharded)
    tape->gather = &sharded->plan().backwardGather(variant->memory.policy(),
                                                   shared->memory.budget.has_value());
  tape->memory = variant->memory.take(tape->extents, use);
  return tape;
}

void Layer::Impl::lendTo(Tape::Impl &tape, List<TensorView> inputs) const {
  tape.borrows.open({.context = shared.get(), .layer = this, .plan = &plan, .layerName = &name});
  tape.arguments.resize(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i)
    tape.setArgument(i, inputs[i]);
  tape.parameters.clear();
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    tape.parameters.push_back(bound[i].value.data);
    if (tape.memory.schedule->borrowed[parameters[i].value])
      tape.borrows.borrow(parameters[i].value, bound[i].value);
  }
}

void Layer::Impl::report(Call &call, Inspector *inspector, Stream stream) const {
  if (!inspector || !shared->report)
    return;
  inspector->startCall(shared->report->findings, call, stream);
  call.inspector = inspector;
}

} // namespace f8c
