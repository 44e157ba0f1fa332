#pragma once

/// The hardware abstraction layer: all that the runtime asks of a device or of a group of ranks.
///
/// A `Backend` owns one device, a `Communicator` joins it to others, and a `StepRunner` puts a
/// plan's steps on both. Work is ordered by its stream and may still be running when a call
/// returns. Failures throw `Error`. Code outside this folder never calls a vendor's library.

#include "f8c/CudaModule.h"
#include "lib/io/Artifact.h"
#include "lib/support/Internal.h"
#include "runtime/hal/BuiltinKernels.h"
#include "runtime/hal/Gemm.h"

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace f8c::runtime {

/// Puts captured work on a stream.
using Replay = std::function<void(Stream)>;
/// What `f8c devices` prints: topics, and a line on each.
using Facts = std::vector<std::pair<std::string, std::string>>;

class MailboxPool;
class Trace;

struct StreamState {
  /// Two handles have the same identity only if their work runs in the order in which it is given.
  const void *identity = nullptr;
  /// Set while the stream is being captured into a graph, when nothing may allocate, free or wait.
  /// No two captures have the same number.
  std::optional<std::uint64_t> capture;
};

/// The totals over all parts of a dispatch.
struct LaunchSize {
  std::int64_t rows = 0, tiles = 0;
  /// A launch with fewer workers than tiles must have a multiple of this many.
  std::int64_t groups = 1;
};

/// The kernels of one compiled plan, loaded on a device. The plan must outlive them.
class Program {
public:
  explicit Program(const Plan &plan) : plan(plan) {}
  virtual ~Program() = default;

  /// Bit i of `accumulate` makes the kernel add to its i-th write.
  virtual void launch(std::uint32_t kernel, std::span<void *> arguments, LaunchSize size,
                      std::uint64_t accumulate, Stream stream) = 0;

  const Plan &plan;
};

/// The kernels of a `CudaModule`. They keep their device alive.
class CustomKernels {
public:
  virtual ~CustomKernels() = default;
  virtual void launch(std::string_view kernel, std::int64_t blocks, void **arguments,
                      Stream stream) = 0;
};

/// The device's own timer.
class Clock {
public:
  virtual ~Clock() = default;
  /// Notes the time at which the stream's work gets this far.
  virtual void mark(Stream stream) = 0;
  /// Waits for the marks, which must share a stream, and forgets them. Returns the seconds from the
  /// first to each.
  virtual std::vector<double> read() = 0;
};

/// A point in a stream's work, as a CUDA event is. It stays valid after the stream is destroyed.
class Fence {
public:
  virtual ~Fence() = default;
  /// Moves the fence to the end of the work that is now on `stream`.
  virtual void record(Stream stream) = 0;
  /// Makes later work on `stream` wait for the fence. The host does not wait.
  virtual void await(Stream stream) = 0;
  /// A fence that was never recorded has passed.
  virtual bool hasPassed() = 0;
  /// Makes the host wait until the fence has passed.
  virtual void wait() = 0;
};

/// One device. It must outlive the clocks, fences and programs that it makes.
class Backend : public std::enable_shared_from_this<Backend> {
public:
  virtual ~Backend() = default;

  virtual DeviceId id() const = 0;
  virtual TargetInfo target() const = 0;
  /// Returns the device's model and target, for people to read.
  virtual std::string name() const = 0;
  virtual Facts facts() const = 0;
  /// Tries the GEMMs of each preset recipe, so that `fallbacks` covers them.
  virtual void tryPresets() const {}
  /// Returns each cause for which a GEMM has taken a slower route so far, with its details.
  virtual Facts fallbacks() const { return {}; }
  virtual std::size_t fallbackCount() const { return 0; }

  /// Loads the target that suits this device best. Returns null if none can run on it.
  virtual std::unique_ptr<Program> load(std::span<const CompiledPlan> targets) = 0;
  virtual const BuiltinKernels &builtins() const = 0;
  /// Returns null on a device that cannot run such source.
  virtual std::unique_ptr<CustomKernels> compile(const CudaSource &) { return nullptr; }

  /// Returns about how much more memory could be allocated and used.
  virtual std::size_t freeBytes() const = 0;
  /// Never returns null. Freeing the memory waits for the work that uses it.
  virtual DeviceMemory allocate(std::size_t bytes) = 0;
  /// Wraps memory of the caller's, so that dropping its owner also waits for that work.
  virtual DeviceMemory adopt(std::shared_ptr<void> owner) = 0;

  virtual MailboxPool &mailboxes() = 0;

  virtual void zero(void *to, std::size_t bytes, Stream stream) = 0;
  /// An upload and a download have both finished with host memory when they return.
  virtual void upload(void *to, const void *from, std::size_t bytes, Stream stream) = 0;
  virtual void download(void *to, const void *from, std::size_t bytes, Stream stream) = 0;
  /// Copies between views of one type and shape, which must have elements and explicit strides.
  virtual void copy(const TensorView &to, const TensorView &from, Stream stream) = 0;

  virtual void synchronize(Stream stream) = 0;
  virtual void synchronizeAllStreams() = 0;
  virtual std::unique_ptr<Clock> createClock() = 0;
  /// Returns null on a device that has finished its work when a call returns.
  virtual std::unique_ptr<Fence> createFence() { return nullptr; }
  virtual StreamState inspect(Stream stream) = 0;
  /// Captures what `work` puts on the stream that it is given. A device without graphs returns
  /// null, and does not call `work`.
  virtual Replay capture(const std::function<void(Stream)> &work) = 0;

  /// Plans a GEMM that is not empty, and returns the size of its workspace. Throws if the device
  /// cannot run it.
  virtual std::size_t prepare(const GemmShape &shape) = 0;
  /// Returns the algorithms that tuning may try besides the first.
  virtual std::vector<GemmAlgorithm> otherAlgorithms(const GemmShape &shape) = 0;
  /// Returns null if `gemm` takes every GEMM as it is.
  virtual GemmRouter *router() { return nullptr; }
  /// Makes one call of the GEMM library. On a device with a router, `shape` is a route's call.
  /// Use `StepRunner::multiply` to run a whole GEMM.
  virtual void gemm(const GemmShape &shape, const GemmOperands &operands, Stream stream) = 0;

  /// Returns `prepare` and the router's routes, in the form that a scheduler takes.
  GemmRules gemmRules();

  /// Follows the device's description, such as why the CPU stands in for a GPU.
  std::string remark;
  /// While this is set, calls note their work in it, and so must not be captured.
  Trace *trace = nullptr;
};

/// Each throws an error that names what is missing.
std::shared_ptr<Backend> createCpuBackend();
std::shared_ptr<Backend> createCudaBackend(int index);
int countGpus();

/// Returns the version and file of each CUDA library that f8c would use, or why it has none. It
/// needs no GPU, and returns nothing in a build for the CPU alone.
Facts findCudaLibraries();

/// Returns the CPU in place of a GPU, with the reason in its description.
Device cpuBecause(const std::string &problem);

} // namespace f8c::runtime
