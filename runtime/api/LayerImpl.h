#pragma once

#include "lib/support/Fail.h"
#include "runtime/api/TapeImpl.h"

namespace f8c {

/// Layer.cpp sets a layer up, and LayerCalls.cpp runs it. It must be made and destroyed under its
/// context's mutex.
class Layer::Impl {
public:
  Impl(std::shared_ptr<Context::Impl> owner, std::string layerName, const Module &module,
       List<Parameter> initial);
  ~Impl();

  /// Calls `body`, and puts the layer's name before any error.
  template <typename Body>
  void named(Body body) const try {
    body();
  } catch (const BudgetError &error) {
    throw BudgetError(fmt::format("layer '{}': {}", name, error.what()), error.smallestBudget());
  } catch (const OutOfMemoryError &error) {
    throw OutOfMemoryError(fmt::format("layer '{}': {}", name, error.what()));
  } catch (const Error &error) {
    fail("layer '{}': {}", name, error.what());
  }
  /// Calls `body` as `named` does, and under the context's lock, which the next four methods need.
  template <typename Body>
  void change(Body body) {
    named([&] {
      const auto lock = context->mutex.lock();
      refuseOverlappingCall();
      body();
    });
  }
  void bind(const Parameter &parameter);
  void bindGradient(const std::string &parameter, const Gradient &gradient);
  void setCheckpoint(std::optional<Checkpoint> policy);
  void reserve(const ReserveOptions &options);

  /// Returns lines for the ranks to compare.
  std::string describeForRanks() const;
  std::vector<WideGather> wideGathers() const;

  // The three passes take the lock themselves.

  /// Returns a tape only in training.
  std::unique_ptr<Tape::Impl> forward(runtime::PassKind kind, List<TensorView> inputs,
                                      List<TensorView> outputs, Stream stream);
  void rebuild(const std::unique_ptr<Tape::Impl> &given, List<TensorView> outputs, Stream stream);
  void backward(std::unique_ptr<Tape::Impl> &given, List<TensorView> incoming,
                List<Gradient> outgoing, const BackwardOptions &options);

  const std::shared_ptr<Context::Impl> context;

private:
  struct Call;

  void refuseOverlappingCall() const;
  std::size_t indexOf(const std::string &parameter) const;
  std::shared_ptr<runtime::Variant> loadForReport();

  // A pass calls these in this order, under the lock. `Call::run` comes just before `finish`.

  void begin(Call &call, runtime::Variant &variant, runtime::PassKind kind);
  /// Begins a later call on a tape.
  void resume(Call &call, const Tape::Impl &tape, runtime::PassKind kind);
  std::unique_ptr<Tape::Impl> makeTape(const std::shared_ptr<runtime::Variant> &variant,
                                       const runtime::Submission &submission);
  /// Binds the call's tensors, and takes its memory. `earlier` is the tape of a resumed call.
  void bindTensors(Call &call, const Tape::Impl *earlier = nullptr);
  /// Is called once the call is sure to run.
  void start(Call &call, runtime::NumericsObserver *observer);
  void finish(Call &call);
  /// Protects what a tape's backward call will read from the writes of later calls.
  void lendTo(Tape::Impl &tape, List<TensorView> inputs) const;

  const std::string name;
  const std::uint64_t serial;
  const Module module;
  const std::shared_ptr<runtime::Variant> fast =
      std::make_shared<runtime::Variant>(*context, module, /*forReports=*/false, serial);
  /// The running report owns this variant, and so do its tapes.
  std::weak_ptr<runtime::Variant> forReport;
  const Plan &plan = fast->executable.plan;

  std::vector<Parameter> bound{plan.parameters.size()};
  /// For each parameter, whether a forward or inference call has run since it was last bound.
  std::vector<bool> servedForward = std::vector<bool>(bound.size());
  /// The layer's entry in the context's tracker. It is null while the constructor binds.
  runtime::GradientTracker::LayerRecord *gradients = nullptr;
  bool isInCall = false;
  std::vector<runtime::ScalingStore::Entry> histories;
  /// Tapes are reused, so that a steady step allocates no host memory.
  std::vector<std::unique_ptr<Tape::Impl>> usedTapes;
  /// These are destroyed first, since sharded ones then deliver gradients to `bound`.
  std::vector<std::unique_ptr<runtime::WeightSource>> weightSources;
};

} // namespace f8c
