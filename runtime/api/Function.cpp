#include "lib/support/Fail.h"
#include "lib/support/Shape.h"
#include "runtime/api/FunctionStateImpl.h"
#include "runtime/exec/Executable.h"

#include <algorithm>
#include <mutex>

namespace f8c {

using namespace runtime;

class Function::Impl {
public:
  Impl(const Device &device, const Module &module, Checkpoint policy, WeightCasts weightCasts)
      : executable(device, module,
                   {.castPolicy = weightCasts == WeightCasts::Keep ? CastPolicy::Save
                                                                   : CastPolicy::Recompute}),
        saved(executable.scheduler.saveSetOf(policy)) {}

  /// Runs one pass, and puts the module's name before any error of f8c's.
  void run(PassKind kind, const CallTensors &tensors, std::span<std::byte> tape,
           const FunctionOptions &options);
  bool needs(const std::vector<Port> &ports, std::string_view what, std::size_t index) const;

  Executable executable;
  const Plan &plan = executable.plan;
  const std::string &name = executable.module.name();
  const SaveSet saved;
  /// A schedule for one token, with no GEMM planned. What a schedule saves and borrows is the same
  /// at every size.
  const Schedule outline{executable.scheduler.graph,
                         Sizes(executable.scheduler.graph, {plan.dimsForTokens(1)},
                               {.workspaceOf = [](const GemmShape &) { return 0; }}),
                         planTraining(executable.scheduler.graph, saved->values, saved->joins)};
  const TapeSize tapeSize = findTapeSize();

private:
  TapeSize findTapeSize() const;
  /// Checks the tensors, and fills in the call's dimensions.
  void check(Invocation &call, const CallTensors &tensors) const;
  void checkTape(std::span<std::byte> tape, std::size_t bytes) const;
  std::shared_ptr<const Schedule> scheduleFor(const Invocation &call);
  History &historyOf(const Buffer &buffer, const FunctionOptions &options) const;

  /// Guards the scheduler.
  std::mutex mutex;
};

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

void Function::Impl::check(Invocation &call, const CallTensors &tensors) const {
  const PortChecker check = call.checker();
  const BufferSet *read = call.isForward() ? nullptr : &outline.borrowed;
  check.values(plan.arguments, tensors.arguments, "arguments", read);
  check.values(plan.parameters, tensors.parameters, "parameters", read);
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

void Function::Impl::checkTape(std::span<std::byte> tape, std::size_t bytes) const {
  const std::size_t multiple = executable.device.id().kind == DeviceKind::Cuda ? alignment : 64;
  if (tape.size() < bytes)
    fail("expected a tape of at least {} bytes, but got {}", bytes, tape.size());
  if (reinterpret_cast<std::uintptr_t>(tape.data()) % multiple != 0)
    fail("expected a tape that is aligned to {} bytes, but got the address {}", multiple,
         static_cast<void *>(tape.data()));
}

std::shared_ptr<const Schedule> Function::Impl::scheduleFor(const Invocation &call) {
  const std::scoped_lock lock(mutex);
  return executable.scheduler.scheduleFor(call.kind == PassKind::Inference ? nullptr : saved,
                                          call.size);
}

History &Function::Impl::historyOf(const Buffer &buffer, const FunctionOptions &options) const {
  const std::string_view full = buffer.name;
  ScopedState chosen{"", options.state};
  for (const ScopedState &scope : options.scopes)
    if (scope.prefix.size() >= chosen.prefix.size() && full.starts_with(scope.prefix))
      chosen = scope;
  if (!chosen.state)
    fail("it has casts that remember their amaxes, so it needs a FunctionState for '{}'", full);
  return alive(chosen.state->impl)
      .historyFor(executable.device, full.substr(chosen.prefix.size()), buffer, options.stream);
}

void Function::Impl::run(PassKind kind, const CallTensors &tensors, std::span<std::byte> tape,
                         const FunctionOptions &options) try {
  Invocation call = executable.makeInvocation(kind);
  check(call, tensors);
  const std::shared_ptr<const Schedule> schedule = scheduleFor(call);
  checkTape(tape, schedule->bytes.tape);
  for (std::size_t index = 0; index < plan.histories.size(); ++index)
    call.supplyHistory(index, historyOf(plan.buffers[plan.histories[index].history], options));
  call.bind(*schedule, tensors);

  // The staging memory and the scratch memory are one piece, which is lent at any alignment.
  const std::size_t staging = call.stagingBytes().value_or(0),
                    bytes = staging + schedule->bytes.scratch;
  std::size_t room = bytes + alignment;
  const std::shared_ptr<void> own = options.scratch ? nullptr : executable.device.allocate(room);
  void *lent = own ? own.get() : options.scratch(room);
  if (!lent)
    failOutOfMemory("the caller cannot lend {} of scratch memory", spellBytes(room));
  auto *start = static_cast<std::byte *>(std::align(alignment, bytes, lent, room));
  executable.run(call, {.scratch = start + staging, .tape = tape.data()}, start, options.stream);
} catch (const OutOfMemoryError &) {
  throw;
} catch (const Error &error) {
  fail("function '{}': {}", name, error.what());
}

bool Function::Impl::needs(const std::vector<Port> &ports, std::string_view what,
                           std::size_t index) const {
  if (index >= ports.size())
    fail("'{}' has {} {}, so there is none at position {}", name, ports.size(), what, index);
  return outline.borrowed[ports[index].value];
}

Function::Function(const Device &device, const Module &module, Checkpoint policy,
                   WeightCasts weightCasts) {
  checkPolicy(policy);
  impl = std::make_shared<Impl>(device, module, policy, weightCasts);
}

TapeSize Function::tapeSize() const { return impl->tapeSize; }

bool Function::needsArgument(std::size_t index) const {
  return impl->needs(impl->plan.arguments, "arguments", index);
}

bool Function::needsParameter(std::size_t index) const {
  return impl->needs(impl->plan.parameters, "parameters", index);
}

bool Function::hasState() const { return !impl->plan.histories.empty(); }

std::vector<std::string> Function::historyNames() const {
  std::vector<std::string> names;
  names.reserve(impl->plan.histories.size());
  for (const HistoryPort &port : impl->plan.histories)
    names.push_back(impl->plan.buffers[port.history].name);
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
