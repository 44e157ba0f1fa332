#pragma once

#include "f8c/Device.h"
#include "f8c/Memory.h"
#include "f8c/Report.h"
#include "f8c/Sharding.h"

#include <filesystem>

namespace f8c {
namespace runtime {
class SharedState;
} // namespace runtime

struct CallOptions {
  /// The stream that the call's work goes on.
  Stream stream = nullptr;
};

/// What the layers of one model share: a device, scratch memory, and the training step.
///
/// Use a context and its layers from one thread at a time. Each stream has scratch memory of its
/// own, so different layers may work on different streams at once. The caller orders the calls of
/// one layer, and orders the context's own calls with those of every layer.
class Context {
public:
  explicit Context(const Device &device, const MemoryOptions &options = {});
  /// Its layers take this rank's shard of each parameter and gradient. Every rank of `group` makes
  /// the same calls on the context and its layers, in the same order, with token counts of its own;
  /// only `bind`, `saveState` and the questions are for any rank alone.
  ///
  /// Any call of any layer may read the shards of all. So from the first call, `infer` too, until
  /// `endStep` or `forgetWeights`, they stay in place; only an optimizer after `finishGradients`
  /// may change them.
  Context(const Device &device, const Group &group, const ShardingOptions &sharding = {},
          const MemoryOptions &memory = {});
  Context(Context &&) = default;
  Context &operator=(Context &&) = default;

  const Device &device() const;

  /// Replaces all of them, for later forward calls. It compiles nothing, frees what is idle, and
  /// reserves anew for layers whose schedule changes. Tapes that are alive stay good: it throws if
  /// they or the reservations do not fit. With a budget or any policy but `None`, a tape may read
  /// every argument and parameter in backward.
  void setMemoryOptions(const MemoryOptions &options);
  const MemoryOptions &memoryOptions() const;
  MemoryUse memoryUse() const;

  /// Makes the shards of all parameters' gradients ready for later work on the stream. Until then
  /// they are f8c's. Those of a layer that is destroyed before may be lost. On one device it does
  /// nothing.
  void finishGradients(const CallOptions &options = {});
  /// Drops what was measured and gathered of sharded weights, as `endStep` does, so that they can
  /// be changed or rebound without ending a step. On one device it does nothing.
  void forgetWeights(const CallOptions &options = {});

  /// Ends a training step: appends each delayed cast's amax to its history. Call it once after the
  /// last micro-batch. Tapes that are still alive can no longer be used.
  void endStep(const CallOptions &options = {});

  /// Writes the scaling state of every layer as safetensors. A failure leaves an earlier file
  /// whole.
  void saveState(const std::filesystem::path &path, const CallOptions &options = {}) const;
  /// Replaces the scaling state of every layer. The file must hold the state of exactly these
  /// layers; if it does not, nothing changes.
  void loadState(const std::filesystem::path &path, const CallOptions &options = {});

  /// From now on each forward call, with its backward call, gives the same results slowly, and is
  /// measured on the host. Its module must have been compiled with `CompileOptions::report`. It
  /// keeps everything, outside any budget. It cannot be captured, and a `Graph` runs its step
  /// without replaying it.
  void startReport();
  /// Goes back to full speed, and frees what the report took.
  [[nodiscard]] Report finishReport(const CallOptions &options = {});
  /// How often each one-pass dynamic cast has guessed right, by name. It needs no report, and waits
  /// for the stream.
  std::vector<GuessReport> guessCounts(const CallOptions &options = {}) const;

private:
  friend class Graph;
  friend class Layer;
  std::shared_ptr<runtime::SharedState> impl;
};

} // namespace f8c
