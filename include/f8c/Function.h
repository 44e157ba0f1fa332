#pragma once

/// The API for a framework that owns all memory and may move it, as PyTorch and XLA do. A trainer
/// of your own is better served by `Layer`, which adds pools, budgets, graphs and sharding.

#include "f8c/Layer.h"

namespace f8c {

/// The amax histories of one block of a model. A history is created when a call first needs it, so
/// variants of the block, such as one with dropout and one without, share the histories that have
/// the same name. The state moves to the device of each call, and the caller must order the calls
/// that record amaxes in it. Creating a history synchronizes the whole device.
///
/// Destroying a state never waits, and is safe during a stream capture. On a GPU its few kilobytes
/// are freed at the first call of the next state there.
class FunctionState {
public:
  FunctionState();
  FunctionState(FunctionState &&) noexcept;
  FunctionState &operator=(FunctionState &&) noexcept;
  ~FunctionState();

  /// Ends a training step as `Context::endStep` does, except that earlier tapes stay usable: each
  /// keeps its own scales.
  void endStep(const EndStepOptions &options = {});

  /// Returns the contents of a state file, whose names have no layer prefix.
  std::string saveToBytes(const CallOptions &options = {}) const;
  /// Replaces all histories, and empties those that `bytes` lacks. A saved history of a different
  /// length keeps its newest entries. If the call throws, nothing has changed.
  void loadFromBytes(std::string_view bytes, const CallOptions &options = {});

  /// Maps a history's name to its name in the destination, or to `std::nullopt` to skip it.
  using Rename = std::function<std::optional<std::string>(const std::string &name)>;
  /// Copies the histories that `other` would save, with the amaxes of its current step. Each
  /// replaces this state's history of the name that `rename` gives, and the others stay as they
  /// are. `other` may be this state, or on another device. If the call throws, nothing has changed.
  void copyFrom(const FunctionState &other, const Rename &rename, const CallOptions &options = {});

private:
  friend struct Internal;
  class Impl;
  std::unique_ptr<Impl> impl;
};

/// The state that holds a function's histories whose names start with `prefix`. The state stores
/// each name without the prefix, so functions that name one layer differently can share that
/// layer's state.
struct ScopedState {
  std::string_view prefix;
  FunctionState *state = nullptr;
};

/// Some of a weight's two casts: the one that the forward GEMM reads, and the one that the GEMM for
/// the input's gradient reads.
struct CastChoice {
  bool forward = false, backward = false;
};

/// A weight's casts, in the caller's memory. Only the casters of `f8c/WeightCaster.h` make these.
struct CastViews {
  struct Cast {
    /// Null if the cast was not chosen.
    void *matrix = nullptr, *scales = nullptr;
    /// A hash of the cast's type, size and layout, which a function checks.
    std::uint64_t format = 0;
  };
  Cast forward, backward;
};

/// Collects a numerics report from the calls of functions. It is not thread-safe.
class ReportRecorder {
public:
  /// Observes one forward call, and then its backward call.
  class Call;

  ReportRecorder();
  /// `layer` prefixes the names that the call has in the report.
  std::shared_ptr<Call> observe(const Device &device, const std::string &layer) const;
  /// Returns what the calls so far have shown. It has no `guesses`.
  Report report() const;

private:
  class Impl;
  std::shared_ptr<Impl> impl;
};

/// The host's copy of a forward call's group ends, which spares its backward call a wait for the
/// device. It holds those of the last forward call that was given it. A backward call whose tape
/// lies at another address ignores it, and reads the ends from the tape.
class GroupEnds {
public:
  GroupEnds();
  GroupEnds(GroupEnds &&) noexcept;
  GroupEnds &operator=(GroupEnds &&) noexcept;
  ~GroupEnds();

private:
  friend struct Internal;
  struct Impl;
  std::unique_ptr<Impl> impl;
};

struct FunctionOptions {
  Stream stream = nullptr;
  /// Holds the histories that match no scope. Required if there are any.
  FunctionState *state = nullptr;
  /// Returns `bytes` of device memory, at any alignment, which must stay valid until the call's
  /// work has run. Called once, under no lock. If null, the call allocates and waits for the
  /// device.
  std::function<void *(std::size_t bytes)> scratch = nullptr;
  /// A history goes to the scope with the longest prefix of its name. One state may serve several
  /// scopes.
  std::span<const ScopedState> scopes = {};
  /// The casts of each parameter for which `Function::takesCasts`, in the module's order.
  std::span<const CastViews> casts = {};
  /// Needs `FunctionSettings::forReports`.
  ReportRecorder::Call *observer = nullptr;
  /// For a model with experts: the same one for a `forward` call and its `backward`.
  GroupEnds *groupEnds = nullptr;
};

/// A tape for n tokens takes at most `fixedBytes + n * bytesPerToken`.
struct TapeSize {
  std::size_t fixedBytes = 0, bytesPerToken = 0;
};

/// The source of backward's float8 copies of the weights. Results are bit-identical either way.
enum class WeightCasts : std::uint8_t {
  /// The tape keeps them, as far as its checkpoint policy allows.
  Keep,
  /// Backward casts the parameters again with the scales that the tape keeps, so no tape holds a
  /// copy of a weight. This suits weights that are sharded between the two passes.
  Recompute,
};

struct FunctionSettings {
  Checkpoint policy = Checkpoint::None;
  WeightCasts weightCasts = WeightCasts::Keep;
  /// The positions of the parameters whose casts each call gets in place of the parameter. No tape
  /// holds those casts. A parameter is left out unless `WeightCaster::canCast`.
  std::vector<std::size_t> castParameters = {};
  /// Runs the module's code for numerics reports, which gives the same bits far more slowly.
  bool forReports = false;
};

/// A module loaded on a device, which keeps no state between calls. Any number of threads may call
/// it at once, copies are cheap, and its results are bit-identical to a `Layer`'s.
///
/// Tensors go in the module's order, and a call is refused if a tensor that it writes overlaps
/// another of its tensors. A tape is plain bytes on the device, aligned to 64 on the CPU
/// and to 256 on a GPU. It may be copied, or moved away and back, but not to another `Function`.
class Function {
public:
  Function(const Device &device, const Module &module, Checkpoint policy = Checkpoint::None,
           WeightCasts weightCasts = WeightCasts::Keep);
  Function(const Device &device, const Module &module, const FunctionSettings &settings);

  /// Moving a function copies it, so that no handle is ever empty.
  Function(const Function &) = default;
  Function &operator=(const Function &) = default;
  /// Whether the two are copies of one function, and so can use each other's tapes.
  bool operator==(const Function &) const = default;

  /// Returns the tape's size in terms of a call's token count, which is the largest product of an
  /// argument's dynamic sizes.
  TapeSize tapeSize() const;
  /// Returns the most scratch memory that the forward or backward call of a training step asks for.
  /// A call that must copy strided or misaligned tensors asks for that room too.
  std::size_t scratchBytes(std::int64_t tokens) const;
  /// Whether backward reads the argument at `index`.
  bool needsArgument(std::size_t index) const;
  /// Whether backward reads the parameter at `index`.
  bool needsParameter(std::size_t index) const;
  /// Whether calls take the casts of the parameter at `index`, whose own view must then be absent.
  bool takesCasts(std::size_t index) const;
  /// Returns which casts of such a parameter backward may read. Forward reads the forward one.
  CastChoice castsInBackward(std::size_t index) const;
  /// Whether the module has casts that are delayed or guess their scale, and so need a history.
  bool hasState() const;
  /// Returns the names of the module's amax histories, such as "fc.weight.input".
  std::vector<std::string> historyNames() const;

  void forward(List<TensorView> arguments, List<TensorView> parameters, List<TensorView> results,
               std::span<std::byte> tape, const FunctionOptions &options = {}) const;
  /// Computes the results of `forward`, but writes no tape and records no amax.
  void infer(List<TensorView> arguments, List<TensorView> parameters, List<TensorView> results,
             const FunctionOptions &options = {}) const;
  /// Computes the gradients, and overwrites `tape`. An argument or parameter that backward does not
  /// read may have null data, or be absent if other tensors give its sizes. An absent result
  /// gradient is zero.
  void backward(List<TensorView> arguments, List<TensorView> parameters, std::span<std::byte> tape,
                List<TensorView> resultGradients, List<Gradient> argumentGradients,
                List<Gradient> parameterGradients, const FunctionOptions &options = {}) const;

private:
  friend struct Internal;
  class Impl;
  explicit Function(std::shared_ptr<Impl> impl) : impl(std::move(impl)) {}
  std::shared_ptr<Impl> impl;
};

/// Training calls of one function and size, whose tapes are all alive at once.
struct ExpectedCalls {
  Function function;
  std::int64_t tokens = 0;
  std::size_t count = 1;
};

struct BudgetFit {
  /// For each of the expected calls: a function with the same results and gradients, which saves no
  /// more than the given one's policy allows.
  std::vector<Function> functions;
  /// For each, what one call keeps until backward: its tape, and the arguments that backward reads.
  std::vector<std::size_t> keptBytes;
  /// What all calls keep, plus the largest scratch memory of any.
  std::size_t bytes = 0;
};

/// Divides a memory budget among calls, by choosing what each recomputes. Returns the fastest
/// choice within `budget` or, if there is none, the smallest.
BudgetFit fitBudget(List<ExpectedCalls> calls, std::size_t budget);

} // namespace f8c
