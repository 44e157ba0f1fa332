#pragma once

#include "lib/support/Fail.h"
#include "runtime/Bindings.h"
#include "runtime/Histories.h"
#include "runtime/Tape.h"

namespace f8c {

/// Layer.cpp sets it up, and LayerCalls.cpp runs it.
class Layer::Impl : runtime::SharedOwner {
public:
  Impl(std::shared_ptr<runtime::SharedState> state, std::string layerName, const Module &module,
       List<Parameter> initial);
  ~Impl();

  /// Runs `body` under the context's lock, and puts the layer's name before any error.
  template <typename Body>
  void enter(Body body) try {
    const auto lock = shared->lock();
    if (std::exchange(isEntered, true))
      fail("it is in another call, and the calls of one layer must be ordered");
    const Handle<bool *> leave(&isEntered, [](bool *flag) { *flag = false; });
    body();
  } catch (const BudgetError &error) {
    throw BudgetError(fmt::format("layer '{}': {}", name, error.what()), error.smallestBudget());
  } catch (const OutOfMemoryError &error) {
    throw OutOfMemoryError(fmt::format("layer '{}': {}", name, error.what()));
  } catch (const Error &error) {
    fail("layer '{}': {}", name, error.what());
  }

  void bind(const Parameter &parameter);
  void bindGradient(const std::string &parameter, const Gradient &gradient);
  void setCheckpoint(std::optional<Checkpoint> policy);
  void reserve(const ReserveOptions &options);
  /// Lines that ranks can compare.
  std::string describeForRanks() const;
  std::vector<WideGather> wideGathers() const;

  /// Returns a tape only in training.
  std::unique_ptr<Tape::Impl> forward(List<TensorView> inputs, List<TensorView> outputs,
                                      bool isTraining, Stream stream);
  void rebuild(const Tape::Impl *tape, List<TensorView> outputs, Stream stream);
  void backward(std::unique_ptr<Tape::Impl> &given, List<TensorView> incoming,
                List<Gradient> outgoing, const BackwardOptions &options);

private:
  std::size_t indexOf(const std::string &parameter) const;
  std::shared_ptr<runtime::Variant> loadForReport();
  runtime::PortChecker checker(runtime::Variant &variant) const;

  /// Starts a later call on a tape.
  runtime::Variant &resume(const Tape::Impl *tape, runtime::Call::Kind kind) const;
  const TensorView &argumentOf(const Tape::Impl &tape, std::size_t index) const;
  std::unique_ptr<Tape::Impl> makeTape(const std::shared_ptr<runtime::Variant> &variant,
                                       const runtime::Use &use);
  /// Protects what the tape's backward call will read from the writes of later calls.
  void lendTo(Tape::Impl &tape, List<TensorView> inputs) const;
  /// On one device it binds those that are `isRead`. Otherwise `run` gathers them. `tape` is null
  /// for a forward call.
  void readParameters(runtime::Bindings &bindings, const Tape::Impl *tape,
                      const std::function<bool(const Port &)> &isRead) const;
  /// `casts` are those that are held, for a call with no tape.
  void run(runtime::Bindings &bindings, runtime::Call &call, runtime::Visit::Kind kind,
           const Tape::Impl *tape, Stream stream, std::byte *casts = nullptr);
  /// Makes sure that nothing which was computed from a failed gather passes as a value.
  void poisonOnFailure(List<TensorView> written, Stream stream) const;
  void report(runtime::Call &call, runtime::Inspector *inspector, Stream stream) const;

  const std::string name;
  const std::uint64_t serial;
  const Module module;
  const std::shared_ptr<runtime::Variant> fast = std::make_shared<runtime::Variant>(
      *shared, module, artifactOf(module), shared->ledger, serial);
  /// The report owns it, and so do its tapes.
  std::weak_ptr<runtime::Variant> forReport;
  const format::PlanT &plan = fast->executor->plan();
  const std::vector<Port> arguments = findPorts(plan, format::Role::Argument),
                          parameters = findPorts(plan, format::Role::Parameter),
                          results = findPorts(plan, format::Role::Result);

  std::vector<Parameter> bound{parameters.size()};
  /// For each parameter, whether a forward or inference call has run since it was last bound.
  std::vector<bool> servedForward = std::vector<bool>(parameters.size());
  /// The layer's entry in the context's tracker. It is null while the constructor binds.
  runtime::GradientTracker::LayerRecord *gradients = nullptr;
  bool isEntered = false;
  runtime::Histories histories;
  /// Only if the context keeps casts.
  std::optional<runtime::HeldValues> held;
  /// Null on one device.
  std::unique_ptr<runtime::ShardedLayer> sharded;
  /// Kept for their host memory.
  std::vector<std::unique_ptr<Tape::Impl>> usedTapes;
};

} // namespace f8c
