#pragma once

#include "f8c/Device.h"
#include "f8c/Memory.h"
#include "f8c/Report.h"
#include "f8c/Sharding.h"

#include <filesystem>

namespace f8c {
struct CallOptions {
  /// The stream that the call's work goes on.
  Stream stream = nullptr;
};

struct ContextOptions {
  MemoryOptions memory = {};
  /// If set, all the memory that `Context::memoryUse` counts comes from it.
  Allocator allocator = nullptr;
  /// Each layer casts its weights once in a step instead of in every call, and holds the casts
  /// under any policy: about two bytes for each weight, for all of its tapes. With sharded weights
  /// it implies `ShardingOptions::keepWeights`.
  ///
  /// No bit changes, so long as a parameter changes only just before or after `forgetWeights`, its
  /// `bind` in every layer that has it, or, unless it is frozen, `endStep`.
  bool keepCasts = false;
};

struct EndStepOptions {
  Stream stream = nullptr;
  /// The step appends no amax, as suits one whose update a loss scaler skips.
  bool discard = false;
  /// The same if this f32 scalar on the device is not zero, which the host need not know. With
  /// sharded weights, a step that any rank discards is discarded on all.
  TensorView discardIf = {};
};

struct OverflowOptions {
  Stream stream = nullptr;
  /// A flag that is already set stays so, as when the trainer has looked at its other gradients.
  bool accumulate = false;
};

/// What a context has done since it was made. A steady step adds to neither.
struct Counters {
  /// Of a module's kernels, which is also the only time that it may compile them.
  std::uint64_t loads = 0;
  /// Of device memory.
  std::uint64_t allocations = 0;
};

/// What the layers of one model share: a device, scratch memory, and the training step.
///
/// Different layers may be made, called and destroyed on different threads and streams at once.
/// Under a budget, in a report or with sharded weights, threads take turns. The caller orders the
/// calls of one layer, and orders the calls that change the context with those of every layer.
class Context {
public:
  explicit Context(const Device &device, const ContextOptions &options = {});
  /// Its layers take this rank's shard of each parameter and gradient. Every rank of `group` makes
  /// the same calls on the context and its layers, in the same order, with token counts of its own;
  /// every call is collective, except `bind`, `saveState` and the const getters.
  ///
  /// Any call of any layer may read the shards of all. So they are rebound only after `endStep` or
  /// `forgetWeights`. Their values may also change after `finishGradients`, and between
  /// evaluations that start with the same layer and come before the step's first `forward`.
  Context(const Device &device, const Group &group, const ShardingOptions &sharding = {},
          const ContextOptions &options = {});
  Context(Context &&) = default;
  Context &operator=(Context &&) = default;

  const Device &device() const;

  /// Replaces all of them, for later forward calls. It compiles nothing, frees what is idle, and
  /// reserves anew for layers whose schedule changes. Tapes that are alive stay good: it throws if
  /// they or the reservations do not fit. With a budget or any policy but `None`, a tape may read
  /// every argument and parameter in backward.
  void setMemoryOptions(const MemoryOptions &options);
  MemoryOptions memoryOptions() const;
  MemoryUse memoryUse() const;
  Counters counters() const;

  /// Makes the shards of all parameters' gradients ready for later work on the stream. Until then
  /// they are f8c's. On one device it does nothing.
  void finishGradients(const CallOptions &options = {});
  /// Drops the casts that were kept, of frozen parameters too, and what was measured and gathered
  /// of sharded weights, so that parameters can change without ending a step. Tied layers
  /// then start a new sum of gradients.
  void forgetWeights(const CallOptions &options = {});

  /// Sets `flag`, an f32 scalar on the device, to 1 if a bound gradient holds a NaN or an infinity,
  /// and otherwise to 0. It leaves out the old gradients of layers that have sat this step out.
  /// Just after `endStep` it covers the step that has ended, unless that was searched already. It
  /// does not wait for the device. With sharded weights it comes after `finishGradients`, and all
  /// ranks get the same answer.
  ///
  /// Replays of the caller's own CUDA graphs cannot be seen. So a layer whose backward call is in
  /// one counts in every step, and all layers count if this call is in one.
  void findOverflow(const TensorView &flag, const OverflowOptions &options = {});

  /// Ends a training step: appends each delayed cast's amax to its history. Call it once after the
  /// last micro-batch, under every recipe. Tapes that are still alive can no longer be used.
  void endStep(const EndStepOptions &options = {});

  /// Writes the scaling state of every layer as safetensors. A failure leaves an earlier file
  /// whole.
  void saveState(const std::filesystem::path &path, const CallOptions &options = {}) const;
  /// Replaces the scaling state of every layer. The file must hold the state of exactly these
  /// layers; if it does not, nothing changes.
  void loadState(const std::filesystem::path &path, const CallOptions &options = {});
  /// The same with the file's contents, for a trainer that keeps them in its own checkpoint.
  std::string saveStateToBytes(const CallOptions &options = {}) const;
  void loadStateFromBytes(std::string_view bytes, const CallOptions &options = {});

  /// From now on each forward call, with its backward call, gives the same results slowly, and is
  /// measured on the host. Its module must have been compiled with `CompileOptions::report`. It
  /// keeps everything, outside any budget. It cannot be captured, and a `Graph` runs its step
  /// without replaying it.
  void startReport();
  /// Goes back to full speed, and frees what the report took.
  [[nodiscard]] Report finishReport(const CallOptions &options = {});
  /// How often each delayed or power-of-two cast has guessed its scale right, and so has not had to
  /// cast again. It needs no report, and waits for the stream.
  std::vector<GuessReport> guessCounts(const CallOptions &options = {}) const;

  /// Opaque to users.
  class Impl;

private:
  friend class Graph;
  friend class Layer;
  std::shared_ptr<Impl> impl;
};

} // namespace f8c
