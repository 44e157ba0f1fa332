/// The passes of a layer. Each has three phases: it binds its tensors and takes its memory under
/// the context's lock, puts its work on the stream without that lock, and takes the lock again to
/// finish.

#include "runtime/api/LayerImpl.h"

namespace f8c {

using namespace runtime;

/// What a pass holds from its first phase to its last. However the pass ends, this gives it all
/// back under the lock.
struct Layer::Impl::Call : LayerCall {
  Call(Impl &layer, const BackwardOptions &given) : LayerCall{.options = given}, layer(layer) {}
  Call(const Call &) = delete;
  ~Call() {
    if (!variant)
      return;
    const auto lock = layer.context->mutex.takeTurn();
    memory = {};
    cache.reset();
    ownTape.reset();
    layer.isInCall = false;
  }

  /// Returns the lock for the first phase. If calls take turns, the call keeps that until it ends.
  ContextMutex::Lock enter() {
    ContextMutex::Lock lock = layer.context->mutex.lock();
    if (layer.context->callsTakeTurns())
      turn = layer.context->mutex.extend(std::exchange(lock, nullptr));
    return lock;
  }

  void run() {
    const ByRegion<std::byte *> regions = {.scratch = memory.scratch.get(),
                                           .tape = tape ? tape->block.get() : nullptr,
                                           .cache = cache ? cache->data() : nullptr};
    runFenced(submission.fence.get(), options.stream, [&] {
      variant->executable.run(*invocation, regions, memory.staging.get(), options.stream);
    });
  }

  Impl &layer;
  ContextMutex::Lock turn;
  /// Null until the call has begun.
  Variant *variant = nullptr;
  /// The tape that a forward call is making, or that a backward call is using up.
  std::unique_ptr<Tape::Impl> ownTape;
  CallMemory memory;
};

std::unique_ptr<Tape::Impl> Layer::Impl::forward(PassKind kind, List<TensorView> inputs,
                                                 List<TensorView> outputs, Stream stream) {
  Call call(*this, {.stream = stream});
  std::shared_ptr<const Schedule> schedule;
  std::unique_ptr<NumericsObserver> observer;
  {
    const auto lock = call.enter();
    const std::shared_ptr<Variant> variant = context->report ? loadForReport() : fast;
    begin(call, *variant, kind);
    CallSize &size = call.invocation->size;
    call.invocation->checker().values(plan.arguments, inputs, "arguments");
    plan.deriveDims(size.dims);
    call.invocation->checker().values(plan.results, outputs, "results");

    for (const std::unique_ptr<WeightSource> &source : weightSources)
      source->admit();
    variant->memory.addCapacity(size, kind == PassKind::Forward);
    if (kind == PassKind::Forward) {
      call.ownTape = makeTape(variant, call.submission);
      call.tape = &call.ownTape->memory;
      call.invocation->keptEnds = &call.ownTape->ends;
    }
    schedule =
        call.tape ? call.tape->schedule : variant->executable.scheduler.scheduleFor(nullptr, size);
    call.schedule = schedule.get();
    call.tensors = {.arguments = inputs, .results = outputs};
    bindTensors(call);

    servedForward.assign(bound.size(), true);
    if (context->report)
      observer = std::make_unique<NumericsObserver>(backendOf(context->device), name);
    start(call, observer.get());
  }
  call.run();

  const auto lock = context->mutex.lock();
  finish(call);
  if (Tape::Impl *tape = call.ownTape.get()) {
    tape->memory.pool->touch(tape->memory.block, call.submission);
    tape->observer = std::move(observer);
    lendTo(*tape, inputs);
  }
  return std::move(call.ownTape);
}

void Layer::Impl::rebuild(const std::unique_ptr<Tape::Impl> &given, List<TensorView> outputs,
                          Stream stream) {
  const Tape::Impl &tape = Tape::Impl::check(given);
  Call call(*this, {.stream = stream});
  {
    const auto lock = call.enter();
    resume(call, tape, PassKind::Rebuild);
    PortChecker::count(plan.results, outputs.size(), "results");
    for (std::size_t i = 0; i < outputs.size(); ++i)
      if (!outputs[i].isAbsent())
        call.invocation->checker().value(plan.results[i].value, outputs[i]);
    call.tensors.results = outputs;
    bindTensors(call, &tape);
    start(call, nullptr);
  }
  call.run();

  const auto lock = context->mutex.lock();
  finish(call);
}

void Layer::Impl::backward(std::unique_ptr<Tape::Impl> &given, List<TensorView> incoming,
                           List<Gradient> outgoing, const BackwardOptions &options) {
  Tape::Impl &tape = Tape::Impl::check(given);
  Call call(*this, options);
  {
    const auto lock = call.enter();
    resume(call, tape, PassKind::Backward);
    call.invocation->checker().gradients(plan.results, incoming, "result gradients");
    if (outgoing.size() != 0)
      call.invocation->checker().gradients(plan.arguments, outgoing, "argument gradients");
    const bool isUnseen = call.submission.isInCallersGraph;
    context->gradients.planBackward(*gradients, options.accumulate, isUnseen);
    call.gradientTargets = gradients->targets;
    call.tensors.resultGradients = incoming;
    call.tensors.argumentGradients = outgoing;
    bindTensors(call, &tape);

    // From here on the call overwrites the tape, which is therefore used up even if the device
    // fails.
    call.ownTape = std::move(given);
    context->gradients.noteBackward(*gradients, options.accumulate, isUnseen);
    start(call, tape.observer.get());
  }
  call.run();

  const auto lock = context->mutex.lock();
  finish(call);
  call.cache.reset();
  tape.clear();
  usedTapes.push_back(std::move(call.ownTape));
}

void Layer::Impl::begin(Call &call, Variant &variant, PassKind kind) {
  refuseOverlappingCall();
  variant.executable.refuseCapture(call.options.stream);
  isInCall = true;
  call.variant = &variant;
  call.submission = context->submissionOn(call.options.stream, serial);
  call.invocation = &variant.invocation;
  call.invocation->reset(kind);
  for (std::size_t index = 0; index < histories.size(); ++index)
    call.invocation->supplyHistory(index, *histories[index]);
}

void Layer::Impl::resume(Call &call, const Tape::Impl &tape, PassKind kind) {
  if (tape.variant->memory.layer != serial)
    fail("the tape comes from another layer");
  if (tape.step != context->memory.counters.step)
    fail("the tape is from before endStep or loadState");
  begin(call, *tape.variant, kind);
  for (const std::unique_ptr<WeightSource> &source : weightSources)
    source->admit();
  call.invocation->size = tape.size;
  call.invocation->keptEnds = &tape.ends;
  call.tape = &tape.memory;
  call.schedule = tape.memory.schedule.get();
  call.tensors.arguments = tape.arguments;
}

std::unique_ptr<Tape::Impl> Layer::Impl::makeTape(const std::shared_ptr<Variant> &variant,
                                                  const Submission &submission) {
  if (usedTapes.empty())
    usedTapes.push_back(std::make_unique<Tape::Impl>(context));
  std::unique_ptr<Tape::Impl> tape = std::move(usedTapes.back());
  usedTapes.pop_back();
  tape->step = context->memory.counters.step;
  tape->size = variant->invocation.size;
  tape->variant = variant;
  tape->memory = variant->memory.take(tape->size, submission);
  return tape;
}

void Layer::Impl::bindTensors(Call &call, const Tape::Impl *earlier) {
  call.cache = call.tape ? call.tape->cache : nullptr;
  for (const std::unique_ptr<WeightSource> &source : weightSources)
    source->prepare(call);
  call.invocation->bind(*call.schedule, call.tensors);

  for (std::size_t i = 0; earlier && i < plan.arguments.size(); ++i)
    if (const BufferId id = plan.arguments[i].value;
        call.invocation->reads(id) && earlier->arguments[i].isAbsent())
      fail("this call reads {}, which was dropped from the tape; supply it again first",
           plan.buffers[id].describe());
  // A parameter that is bound just for this call has only moved, as when a trainer gathers it
  // again. One that a later forward call has used may be a newer version of the weight.
  for (std::size_t i = 0; earlier && i < call.tensors.parameters.size(); ++i)
    if (call.invocation->reads(plan.parameters[i].value) && servedForward[i] &&
        earlier->parameters[i] != bound[i].value.data)
      fail("this call reads the parameter '{}', which was rebound for a later forward call; first "
           "bind it to the values that this tape was made with",
           bound[i].name);

  if (earlier)
    call.variant->memory.revisit(earlier->memory, call.submission);
  call.memory = context->memory.takeFor(*call.invocation, call.submission);
}

void Layer::Impl::start(Call &call, NumericsObserver *observer) {
  if (observer && context->report) {
    observer->startCall(context->report->findings, *call.invocation, call.options.stream);
    call.invocation->observer = observer;
  }
  for (const std::unique_ptr<WeightSource> &source : weightSources)
    source->start(call);
}

void Layer::Impl::finish(Call &call) {
  for (const std::unique_ptr<WeightSource> &source : weightSources)
    source->finish(call);
}

void Layer::Impl::lendTo(Tape::Impl &tape, List<TensorView> inputs) const {
  tape.borrows.open({.context = context.get(), .layer = this, .plan = &plan, .layerName = &name});
  tape.arguments.resize(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i)
    tape.setArgument(i, inputs[i]);
  tape.parameters.clear();
  for (std::size_t i = 0; i < bound.size(); ++i) {
    tape.parameters.push_back(bound[i].value.data);
    if (tape.memory.schedule->borrowed[plan.parameters[i].value])
      tape.borrows.borrow(plan.parameters[i].value, bound[i].value);
  }
}

std::shared_ptr<Variant> Layer::Impl::loadForReport() {
  std::shared_ptr<Variant> variant = forReport.lock();
  if (!variant) {
    forReport = variant = std::make_shared<Variant>(*context, module, /*forReports=*/true, serial);
    context->report->loaded.push_back(variant);
  }
  return variant;
}

} // namespace f8c
