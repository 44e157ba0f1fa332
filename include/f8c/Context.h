#pragma once

#include "f8c/Device.h"
#include "f8c/Memory.h"
#include "f8c/Report.h"
#include "f8c/Sharding.h"

#include <filesystem>
#include <span>

namespace f8c {
struct CallOptions {
  /// The stream that the call's work goes on.
  Stream stream = nullptr;
};

struct ContextOptions {
  MemoryOptions memory = {};
  /// If set, supplies all the memory that `Context::memoryUse` counts.
  Allocator allocator = nullptr;
  /// Makes each layer cast its weights once in a training step instead of in every call, and cache
  /// the casts under any checkpoint policy. The cache takes about two bytes for each weight
  /// element, and all of the layer's tapes share it. With sharded weights, this implies
  /// `ShardingOptions::keepWeights`.
  ///
  /// Results are bit-identical, provided that a parameter's values change only immediately before
  /// or after one of these calls:
  /// - `forgetWeights`;
  /// - `bind` of that parameter, in every layer that has it;
  /// - `endStep`, unless the parameter is frozen.
  bool keepCasts = false;
};

struct EndStepOptions {
  Stream stream = nullptr;
  /// Drops the step's amaxes instead of appending them, as when a loss scaler skips the update.
  bool discard = false;
  /// An f32 scalar on the device. If it is nonzero, the step is discarded as with `discard`, and
  /// the host need not read it. With sharded weights, a step that any rank discards is discarded on
  /// all.
  TensorView discardIf = {};
};

struct OverflowOptions {
  Stream stream = nullptr;
  /// Keeps a flag that is already set, as when the trainer has checked its other gradients first.
  bool accumulate = false;
  /// If present, an f32 scalar on the device that gets the L2 norm of all searched gradients on all
  /// ranks, from the same pass. Memory that several gradients share, as tied weights do, counts
  /// once. The norm is finite unless a gradient is not; past the range of f32 it saturates. Equal
  /// gradients give a bit-identical norm on the same kind of device, and all ranks get the same.
  ///
  /// The first such call allocates 8 KiB, outside any budget, and so cannot be captured. Later
  /// ones share that memory, so they must not overlap in time.
  TensorView norm = {};
  /// Gradients that no layer is bound to, such as an embedding's, to search as well: f32, f16 or
  /// bf16. With sharded weights, each rank passes its own shard in `gradients`. Those in
  /// `replicated` must be equal on all ranks, and only the first rank's count.
  std::span<const TensorView> gradients = {}, replicated = {};
};

/// Counts of a context's slow operations since it was made. A steady-state training step adds to
/// neither.
struct Counters {
  /// Loads of a module's kernels. A context compiles kernels only during a load.
  std::uint64_t loads = 0;
  /// Allocations of device memory.
  std::uint64_t allocations = 0;
};

/// The state that the layers of one model share: a device, scratch memory, and the training step.
///
/// Different layers may be made, called and destroyed on different threads and streams at once.
/// Under a budget, in a report or with sharded weights, calls are serialized. The caller must order
/// the calls of one layer, and order the calls that change the context against those of every
/// layer.
class Context {
public:
  explicit Context(const Device &device, const ContextOptions &options = {});
  /// Makes a sharded context, whose layers take this rank's shard of each parameter and gradient.
  /// Every call on the context and its layers is collective, except `bind`, `saveState` and the
  /// const getters: all ranks of `group` make it in the same order, each with its own token count.
  ///
  /// Any call of any layer may read the shards of all layers. So shards may be rebound only after
  /// `endStep` or `forgetWeights`. Their values may also change after `finishGradients`, and
  /// between evaluations that start with the same layer and come before the step's first `forward`.
  Context(const Device &device, const Group &group, const ShardingOptions &sharding = {},
          const ContextOptions &options = {});
  Context(Context &&) = default;
  Context &operator=(Context &&) = default;

  const Device &device() const;

  /// Replaces all memory options, for later forward calls. Compiles nothing, frees idle memory, and
  /// renews the reservations of layers whose schedule changes. Live tapes stay valid, and the call
  /// throws if they or the reservations do not fit. With a budget or any policy but `None`, a tape
  /// may read every argument and parameter in backward.
  void setMemoryOptions(const MemoryOptions &options);
  MemoryOptions memoryOptions() const;
  MemoryUse memoryUse() const;
  Counters counters() const;

  /// Makes the shards of all parameters' gradients ready for later work on the stream. Until then
  /// f8c may still write them, and the caller must not use them. Does nothing without sharding.
  void finishGradients(const CallOptions &options = {});
  /// Drops the cached weight casts, of frozen parameters too, and the amaxes and gathered copies of
  /// sharded weights, so that parameters can change without ending a step. Tied layers then start a
  /// new sum of gradients.
  void forgetWeights(const CallOptions &options = {});

  /// Sets `flag`, an f32 scalar on the device, to 1 if a bound gradient holds a NaN or an infinity,
  /// and otherwise to 0. The stale gradients of layers that ran no backward call in this step are
  /// skipped. Just after `endStep`, the search covers the step that has ended, unless that was
  /// searched already. The call does not wait for the device. With sharded weights it must follow
  /// `finishGradients`, and all ranks get the same answer.
  ///
  /// f8c cannot see replays of the caller's own CUDA graphs. So a layer whose backward call is in
  /// such a graph is searched in every step, and all layers are searched if this call is in one.
  void findOverflow(const TensorView &flag, const OverflowOptions &options = {});

  /// Ends a training step: appends each delayed cast's amax to its history. Call it once after the
  /// last micro-batch, under every recipe. Tapes that are still alive can no longer be used.
  void endStep(const EndStepOptions &options = {});

  /// Writes the scaling state of every layer as safetensors. A failure leaves an existing file
  /// intact.
  void saveState(const std::filesystem::path &path, const CallOptions &options = {}) const;
  /// Replaces the scaling state of every layer. The file must hold the state of exactly these
  /// layers; if it does not, nothing changes.
  void loadState(const std::filesystem::path &path, const CallOptions &options = {});
  /// Save and load the file's contents in memory, for a trainer that keeps them in its own
  /// checkpoint.
  std::string saveStateToBytes(const CallOptions &options = {}) const;
  void loadStateFromBytes(std::string_view bytes, const CallOptions &options = {});

  /// Starts a numerics report. Each later forward call, with its backward call, gives the same
  /// results more slowly, and is measured on the host. The layer's module must have been compiled
  /// with `CompileOptions::report`. Such a call keeps every value, outside any budget, and cannot
  /// be captured. A `Graph` runs its step without replaying it.
  void startReport();
  /// Ends the report and frees its memory. Later calls run at full speed.
  [[nodiscard]] Report finishReport(const CallOptions &options = {});
  /// Returns how often each delayed or power-of-two cast has guessed its scale right, and so has
  /// not had to cast again. Needs no report, and waits for the stream.
  std::vector<GuessReport> guessCounts(const CallOptions &options = {}) const;

  /// Opaque to users.
  class Impl;

private:
  friend class Graph;
  friend class Layer;
  std::shared_ptr<Impl> impl;
};

} // namespace f8c
