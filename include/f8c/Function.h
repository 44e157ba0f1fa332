#pragma once

/// For a framework that owns all memory and moves it about, as PyTorch and XLA do. A trainer of
/// your own is better served by `Layer`, which adds pools, budgets, graphs and sharding.

#include "f8c/Layer.h"

namespace f8c {

/// The amax histories of one block of a model. Each appears when a call first needs it, so the
/// block's forms, such as one with dropout and one without, share those that have the same name. It
/// follows its calls from device to device, and the caller orders those that record in it. Adding
/// a history waits for the whole device.
///
/// Destroying a state never waits, and is safe during a stream capture. On a GPU its few kilobytes
/// are freed at the first call of the next state there.
class FunctionState {
public:
  FunctionState();
  FunctionState(FunctionState &&) noexcept;
  FunctionState &operator=(FunctionState &&) noexcept;
  ~FunctionState();

  /// As `Context::endStep`, except that earlier tapes stay usable: each keeps its own scales.
  void endStep(const EndStepOptions &options = {});

  /// The contents of a state file, with no layer's name before the names.
  std::string saveToBytes(const CallOptions &options = {}) const;
  /// Replaces all histories, and empties those that `bytes` lacks. One of another length keeps its
  /// newest entries. If it throws, nothing has changed.
  void loadFromBytes(std::string_view bytes, const CallOptions &options = {});

  /// Gives a history's name in the state that it is copied to, or none to leave it out.
  using Rename = std::function<std::optional<std::string>(const std::string &name)>;
  /// Copies histories that `other` would save, with the amaxes of its current step. Each replaces
  /// this state's history of the name that `rename` gives, and the others stay as they are. `other`
  /// may be this state, or on another device. If it throws, nothing has changed.
  void copyFrom(const FunctionState &other, const Rename &rename, const CallOptions &options = {});

private:
  friend class Function;
  class Impl;
  std::unique_ptr<Impl> impl;
};

/// The state that holds a function's histories whose names start with `prefix`. It knows each by
/// the rest of its name, so functions that name one layer differently can share that layer's state.
struct ScopedState {
  std::string_view prefix;
  FunctionState *state = nullptr;
};

struct FunctionOptions {
  Stream stream = nullptr;
  /// Holds the histories that no scope takes, and is needed if there are any.
  FunctionState *state = nullptr;
  /// Lends that many bytes of the device's memory, at any alignment, until the call's work has run.
  /// It is called once, under no lock. Without it, the call allocates and waits for the device.
  std::function<void *(std::size_t bytes)> scratch = nullptr;
  /// A history goes to the scope with the longest prefix of its name. One state may serve several
  /// scopes.
  std::span<const ScopedState> scopes = {};
};

/// A tape for n tokens takes at most `fixedBytes + n * bytesPerToken`.
struct TapeSize {
  std::size_t fixedBytes = 0, bytesPerToken = 0;
};

/// Where backward gets the float8 copies of the weights from. The bits are the same either way.
enum class WeightCasts : std::uint8_t {
  /// The tape keeps them, as far as its checkpoint policy allows.
  Keep,
  /// Backward casts the parameters again with the scales that the tape keeps, so no tape holds a
  /// weight's worth of memory. This suits weights that are sharded between the two passes.
  Recompute,
};

/// A module loaded on a device, which keeps nothing from one call to the next. Any number of
/// threads may call it at once, copies are cheap, and it gives the bits of a `Layer`.
///
/// Tensors go in the module's order, and a call is refused if a tensor that it writes overlaps
/// another of its tensors. A tape is plain bytes on the device, aligned to 64 on the CPU
/// and to 256 on a GPU. It may be copied, or moved away and back, but not to another `Function`.
class Function {
public:
  Function(const Device &device, const Module &module, Checkpoint policy = Checkpoint::None,
           WeightCasts weightCasts = WeightCasts::Keep);

  /// A move copies, so that none is ever empty.
  Function(const Function &) = default;
  Function &operator=(const Function &) = default;

  /// The tokens of a call are the largest product of an argument's dynamic sizes.
  TapeSize tapeSize() const;
  /// Whether backward reads the argument at `index`.
  bool needsArgument(std::size_t index) const;
  /// Whether backward reads the parameter at `index`.
  bool needsParameter(std::size_t index) const;
  /// Whether it has casts that are delayed or guess their scale.
  bool hasState() const;
  /// The names of those casts' histories, such as "fc.weight.input".
  std::vector<std::string> historyNames() const;

  void forward(List<TensorView> arguments, List<TensorView> parameters, List<TensorView> results,
               std::span<std::byte> tape, const FunctionOptions &options = {}) const;
  /// The same results with no tape, and no amax recorded.
  void infer(List<TensorView> arguments, List<TensorView> parameters, List<TensorView> results,
             const FunctionOptions &options = {}) const;
  /// It overwrites `tape`. An argument or parameter that it does not read may have null data, or be
  /// absent if other tensors tell its sizes. An absent result gradient is zero.
  void backward(List<TensorView> arguments, List<TensorView> parameters, std::span<std::byte> tape,
                List<TensorView> resultGradients, List<Gradient> argumentGradients,
                List<Gradient> parameterGradients, const FunctionOptions &options = {}) const;

private:
  class Impl;
  std::shared_ptr<Impl> impl;
};

} // namespace f8c
