#pragma once

#include "lib/cuda/Nvrtc.h"
#include "runtime/hal/cuda/Driver.h"

#include <array>
#include <atomic>

namespace f8c::runtime::cuda {

/// One GPU, through its primary context, which the CUDA runtime API and PyTorch share.
class Gpu {
public:
  /// A scope guard, which undoes a setting when it is destroyed.
  using Scope = Handle<const Gpu *>;

  struct MemoryInfo {
    std::size_t free = 0, total = 0;
  };

  /// Throws if there is no such GPU, or if it lacks float8.
  explicit Gpu(int index);

  /// Makes the GPU's context current. After a sticky error, throws that error instead.
  [[nodiscard]] Scope enter() const;
  /// Restores the thread's previous context, inside the scope of an `enter`.
  [[nodiscard]] Scope leave() const;
  /// Switches to relaxed capture mode, so that the thread can call a library that may allocate or
  /// load code during a capture.
  [[nodiscard]] Scope stepOutsideCapture() const;

  /// Calls a function of the driver in the context; `action` completes "CUDA failed to".
  template <typename Function, typename... Arguments>
  void call(std::string_view action, Function function, Arguments... arguments) const {
    const Scope scope = enter();
    check(function(arguments...), action);
  }
  void check(CUresult result, std::string_view action) const;
  /// Whether a sticky error has made the context unusable.
  bool isLost() const { return stickyError != CUDA_SUCCESS; }
  /// Synchronizes the context, and then calls `release` in it. Meant for destructors. If it cannot
  /// synchronize, as during the caller's capture, the resource may still be in use, and `release`
  /// is deferred until the next call.
  void releaseWhenIdle(std::function<void()> release) const;
  /// Defers every `releaseWhenIdle` on this GPU until the scope ends, since synchronizing would
  /// invalidate a capture. A `release` must therefore not refer to the object that it comes from.
  [[nodiscard]] Scope postponeReleases() const;

  /// Allocates device memory, which must not outlive the `Gpu`.
  Handle<void *> allocate(std::size_t bytes) const;
  /// Allocates pinned host memory, which kernels access at the same address.
  Handle<void *> allocateOnHost(std::size_t bytes) const;
  /// Allocates device memory in stream order. Neither allocating nor freeing it waits, and both may
  /// be captured.
  Handle<void *> allocateOn(void *stream, std::size_t bytes) const;

  /// Returns null if the driver cannot run this cubin.
  Handle<CUmodule> tryLoad(const void *cubin) const;
  /// Builds `source` for this GPU, through the cache.
  Handle<CUmodule> compile(const f8c::cuda::Source &source) const;
  CUfunction find(CUmodule module, const std::string &symbol) const;
  /// Launches `blocks` blocks of 256 threads, or as many as a grid holds: every kernel loops over
  /// its work. `arguments` is an array of pointers to the kernel's arguments.
  void launch(CUfunction function, std::int64_t blocks, void **arguments, void *stream) const;
  template <typename... Arguments>
  void launchWith(CUfunction function, std::int64_t blocks, void *stream,
                  Arguments... arguments) const {
    std::array pointers = {static_cast<void *>(&arguments)...};
    launch(function, blocks, pointers.data(), stream);
  }

  MemoryInfo memory() const;
  /// Returns the GPU's target name, such as "sm_90".
  std::string architecture() const;

  const Driver &driver = Driver::get();
  const int index;
  std::string name;
  /// The compute capability, such as 90.
  int capability = 0;
  int multiprocessors = 0;

private:
  struct Releases;
  static Releases &releasesOf(int index);
  /// Synchronizes and runs the deferred releases, if it can. The caller holds `releases.mutex`.
  void runReleases() const;
  void checkAllocation(CUresult result, std::size_t bytes) const;

  Releases &releases = releasesOf(index);
  /// Shared with each deferred release, so that its resource stays valid.
  std::shared_ptr<CUctx_st> context;
  mutable std::atomic<CUresult> stickyError = CUDA_SUCCESS;
};

} // namespace f8c::runtime::cuda
