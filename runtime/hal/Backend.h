#pragma once

/// What the runtime asks of a device. Work is ordered by its stream; failures throw `Error`.

#include "f8c/Device.h"
#include "lib/plan/Gemm.h"
#include "lib/support/Handle.h"
#include "lib/support/Internal.h"
#include "lib/support/Shape.h"
#include "runtime/hal/History.h"

#include <optional>
#include <span>

namespace f8c::runtime {

using Memory = Handle<void *>;

/// Puts recorded work on a stream.
using Replay = std::function<void(Stream)>;

/// What `f8c devices` prints: topics, and a line on each.
using Facts = std::vector<std::pair<std::string, std::string>>;

class Trace;

/// The library's call, and the passes that a device may need before and after it.
enum class GemmStage : std::uint8_t { Widen, Multiply, Finish };
/// Is told of each stage. For a pass it gets the bytes moved, and says whether that is to run.
using GemmWatcher = std::function<bool(GemmStage, std::size_t bytes)>;

/// One side of a GEMM, for a pass that widens it. `k` includes any padding. A transposed one has no
/// scales, so which size is which does not matter.
struct Operand {
  const void *data;
  DType type;
  std::int64_t rows, k;
  ScaleLayout grid;
  const float *inverses;
};

struct GemmOperands {
  bool enters(GemmStage stage, std::size_t bytes = 0) const {
    return !watcher || watcher(stage, bytes);
  }

  void *result;
  const void *lhs, *rhs;
  /// In device memory, where the shape says; null for wide operands.
  const float *lhsInverse, *rhsInverse;
  /// In the result's type.
  const void *bias;
  void *workspace;
  GemmWatcher watcher = nullptr;
};

/// From what a GEMM's step reads.
GemmOperands operandsOf(const GemmShape &shape, void *result, std::span<void *const> reads,
                        void *workspace);

struct StreamState {
  /// The same for two handles only if their work runs in the order in which it is given.
  const void *identity = nullptr;
  /// Set if its work goes into a graph, when nothing may allocate, free or wait. No two captures
  /// have the same number.
  std::optional<std::uint64_t> capture;
};

/// Over all parts of a launch.
struct LaunchSize {
  std::int64_t rows = 0, tiles = 0;
};

/// One target of an artifact, loaded on a device. The artifact must outlive it.
class Program {
public:
  explicit Program(const format::TargetT &target) : target(target) {}
  virtual ~Program() = default;

  virtual void launch(std::uint32_t kernel, std::span<void *> refs, LaunchSize size,
                      std::uint64_t accumulate, Stream stream) = 0;

  const format::TargetT &target;
};

/// The device's own timer.
class Clock {
public:
  virtual ~Clock() = default;

  /// Notes when the stream's work gets this far.
  virtual void mark(Stream stream) = 0;
  /// Waits for the marks, which share a stream, and forgets them. Returns the seconds from the
  /// first to each.
  virtual std::vector<double> read() = 0;
};

/// A point in a stream's work, as a CUDA event is. It stays valid after the stream is destroyed.
class Fence {
public:
  virtual ~Fence() = default;

  /// Moves it to the end of the work that is now on `stream`.
  virtual void record(Stream stream) = 0;
  /// Makes later work on `stream` wait for it. The host does not wait.
  virtual void await(Stream stream) = 0;
  /// True for one that was never recorded.
  virtual bool hasPassed() = 0;
};

class Backend : public std::enable_shared_from_this<Backend> {
public:
  virtual ~Backend() = default;

  virtual DeviceId id() const = 0;
  virtual std::string target() const = 0;
  /// What it is, with its target, for people to read.
  virtual std::string name() const = 0;
  virtual Facts facts() const = 0;
  /// Tries the GEMMs of each preset recipe, so that `fallbacks` covers them.
  virtual void tryPresets() const {}
  /// Each cause for which a GEMM has taken a slower route so far, with its details.
  virtual Facts fallbacks() const { return {}; }
  virtual std::size_t fallbackCount() const { return 0; }
  /// Loads the target that suits this device best; null if the artifact has none for it.
  virtual std::unique_ptr<Program> load(const format::ArtifactT &artifact) = 0;

  /// About how much more it could allocate and use.
  virtual std::size_t freeBytes() const = 0;
  /// Never null. Freeing it waits for the work that uses it.
  virtual Memory allocate(std::size_t bytes) = 0;
  /// Memory of the caller's, whose owner is dropped in the same way.
  virtual Memory adopt(std::shared_ptr<void> owner) = 0;
  virtual void zero(void *to, std::size_t bytes, Stream stream) = 0;
  /// Both have finished with host memory when they return.
  virtual void upload(void *to, const void *from, std::size_t bytes, Stream stream) = 0;
  virtual void download(void *to, const void *from, std::size_t bytes, Stream stream) = 0;
  /// Between views of one type and shape, which has elements; both give their strides.
  virtual void copy(const TensorView &to, const TensorView &from, Stream stream) = 0;
  virtual void synchronize(Stream stream) = 0;
  virtual void synchronizeAllStreams() = 0;

  /// The backend must outlive it.
  virtual std::unique_ptr<Clock> createClock() = 0;
  /// The backend must outlive it. Null on a device that has finished its work when a call returns.
  virtual std::unique_ptr<Fence> createFence() { return nullptr; }
  virtual StreamState inspect(Stream stream) = 0;
  /// Records what `work` puts on the stream that it is given. A device without graphs does not call
  /// it, and returns null.
  virtual Replay capture(const std::function<void(Stream)> &work) = 0;

  /// Plans a GEMM, or throws if the device has none for it, and returns its workspace's size.
  virtual std::size_t prepare(const GemmShape &shape) = 0;
  /// Those that tuning may try besides the first.
  virtual std::vector<GemmAlgorithm> otherAlgorithms(const GemmShape &shape) = 0;
  virtual void gemm(const GemmShape &shape, const GemmOperands &operands, Stream stream) = 0;

  /// Ends a step for each history that the table holds when the work runs. `count`, which is at
  /// least 1, is about how many that will be.
  virtual void appendAmaxes(const HistoryTable *table, std::size_t count, Stream stream) = 0;

  /// Follows the device's description.
  std::string remark;
  /// While it is set, calls note their work in it, and so must not be captured.
  Trace *trace = nullptr;
};

/// Each throws an error that names what is missing.
std::shared_ptr<Backend> createCpuBackend();
std::shared_ptr<Backend> createCudaBackend(int index);
int countGpus();
/// The version and file of each CUDA library that f8c would use, or why it has none. It needs no
/// GPU, and is empty in a build for the CPU alone.
Facts findCudaLibraries();
/// The CPU in place of a GPU, with the reason in its description.
Device cpuBecause(const std::string &problem);

} // namespace f8c::runtime
