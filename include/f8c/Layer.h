#pragma once

#include "f8c/Context.h"
#include "f8c/Module.h"

#include <concepts>
#include <span>

namespace f8c {

/// The items of one call, borrowed from a braced list, a vector, an array or a span.
template <typename T>
class List {
public:
  List() = default;
  List(const std::initializer_list<T> &items) : first(std::data(items)), count(items.size()) {}
  List(const std::convertible_to<std::span<const T>> auto &items)
      : first(std::data(items)), count(std::size(items)) {}

  std::size_t size() const { return count; }
  const T &operator[](std::size_t index) const { return first[index]; }
  const T *begin() const { return first; }
  const T *end() const { return first + count; }

private:
  const T *first = nullptr;
  std::size_t count = 0;
};

/// Where backward puts a gradient. If the view is absent, the gradient is not computed.
struct Gradient {
  Gradient() = default;
  Gradient(const TensorView &view, bool accumulate = false) : view(view), accumulate(accumulate) {}
  /// Overwrites a `Tensor`, or any other type that converts to a `TensorView`.
  Gradient(const std::convertible_to<TensorView> auto &tensor) : view(tensor) {}
  bool operator==(const Gradient &) const = default;

  TensorView view;
  /// Add to the view instead of overwriting it.
  bool accumulate = false;
};

struct Parameter {
  std::string name;
  TensorView value;
  Gradient gradient = {};

  bool operator==(const Parameter &) const = default;
};

struct BackwardOptions {
  Stream stream = nullptr;
  /// Add to every parameter's gradient, as each micro-batch after the first does.
  bool accumulate = false;
  /// If false, sharded gradients stay unreduced on each rank, until a later call or
  /// `finishGradients` reduces them. False needs `ShardingOptions::wholeGradients`.
  bool reduce = true;
};

struct ReserveOptions {
  /// The most tokens in a call: the product of the dynamic sizes of an argument.
  std::int64_t tokens = 0;
  /// The most tapes that are alive at once, added up over the graphs that the caller will capture;
  /// 0 for inference alone.
  std::int64_t tapes = 1;
  /// The stream that the calls go on, or are captured from.
  Stream stream = nullptr;
};

/// The values that one forward call saves for its backward call, with the scales and weight casts
/// that it used. Several tapes may be alive at once.
///
/// A tape borrows the arguments and parameters that backward reads, and never a result. They must
/// stay unchanged until backward, so any call of a layer that would write over one is refused.
class Tape {
public:
  Tape();
  Tape(Tape &&) noexcept;
  Tape &operator=(Tape &&) noexcept;
  ~Tape();

  /// Whether backward reads the argument at `index`. Without checkpointing or a budget, this equals
  /// the argument's `TensorInfo::saved`.
  bool needsArgument(std::size_t index) const;
  /// Lets the trainer free or reuse an argument's memory. A call that reads it is refused until it
  /// is supplied again, with the same values, in any memory.
  void dropArgument(std::size_t index);
  void supplyArgument(std::size_t index, const TensorView &view);

private:
  friend class Layer;
  struct Impl;
  std::unique_ptr<Impl> impl;
};

/// A module bound to parameters, with scaling state of its own.
///
/// Arguments and results go in the order of the model's function. A call is refused if a tensor
/// that it writes overlaps another of its tensors. A call that is refused has changed nothing.
class Layer {
public:
  /// `name` is unique in `context`, and prefixes the layer's entries in saved state. The layer
  /// borrows the memory of `parameters`, which must bind every parameter of `module`.
  Layer(Context &context, const std::string &name, const Module &module,
        List<Parameter> parameters);
  Layer(Layer &&) noexcept;
  Layer &operator=(Layer &&) noexcept;
  ~Layer();

  /// Rebinds one parameter and its gradient, for all later calls, and drops any casts kept of it.
  ///
  /// A live tape keeps the casts that it was made with. If its backward call reads the parameter
  /// itself, it assumes that the new binding holds the same values in other memory. Once a later
  /// forward call has used that binding, the tape is refused until the parameter is bound again.
  void bind(const Parameter &parameter);
  /// Rebinds the gradient alone, and so drops no casts.
  void bindGradient(const std::string &parameter, const Gradient &gradient);

  /// Sets the layer's own checkpoint policy; `std::nullopt` restores the context's. The change
  /// takes effect as with `Context::setMemoryOptions`.
  void setCheckpoint(std::optional<Checkpoint> policy);

  /// Preallocates the memory for calls up to this size, at addresses that then stay fixed. The
  /// caller may then capture `forward`, `infer`, `rebuild` and `backward` in CUDA graphs, which the
  /// layer must outlive. A graph keeps the tapes that it takes for as long as the layer lives; to
  /// capture more, reserve again.
  ///
  /// Reserve once for each stream. Every stream gets the largest token count and tape count ever
  /// requested. Graphs that were captured from one stream share its scratch memory, so they must
  /// not overlap in time, with each other or with plain calls on that stream.
  ///
  /// Under a budget, all layers are planned for what they have reserved, and this layer cannot
  /// train on more tokens than it has reserved. Layers whose schedule changes renew their
  /// reservations, unless a graph has captured them.
  void reserve(const ReserveOptions &options);

  /// Returns the sharded weights that are not all-gathered in float8, although their recipe casts
  /// them.
  std::vector<WideGather> wideGathers() const;

  /// The forward pass of a training step.
  [[nodiscard]] Tape forward(List<TensorView> arguments, List<TensorView> results,
                             const CallOptions &options = {});
  /// Computes the results of `forward`, with no tape and no change to the scaling state.
  void infer(List<TensorView> arguments, List<TensorView> results, const CallOptions &options = {});

  /// Recomputes the results of a tape's forward call, bit-identically, and skips any whose view is
  /// absent. Starts from the tape's saved values, and changes neither them nor the scaling state.
  /// Under any policy it may read any argument and parameter, which must be unchanged.
  void rebuild(const Tape &tape, List<TensorView> results, const CallOptions &options = {});

  /// Writes the gradients of the parameters and arguments, and uses up `tape`, which it overwrites:
  /// a captured backward call can be replayed once for each replay of its forward call. An absent
  /// result gradient is zero. `argumentGradients` is empty, or has an item for each argument.
  ///
  /// Layers of a context that are bound to the same parameter and gradient are tied. Within a step,
  /// the first of them to run overwrites that gradient, and the others add to it. If one runs again
  /// without `accumulate`, the sum starts anew.
  void backward(Tape &&tape, List<TensorView> resultGradients, List<Gradient> argumentGradients,
                const BackwardOptions &options = {});

private:
  class Impl;
  std::unique_ptr<Impl> impl;
};

} // namespace f8c
