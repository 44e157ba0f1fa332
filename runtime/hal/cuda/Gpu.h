#pragma once

#include "lib/cuda/Nvrtc.h"
#include "runtime/hal/cuda/Driver.h"

#include <array>
#include <atomic>

namespace f8c::runtime::cuda {

/// One GPU, through its primary context, which the CUDA runtime API and PyTorch share.
class Gpu {
public:
  /// Holds a setting for as long as it lives.
  using Scope = Handle<const Gpu *>;

  struct MemoryInfo {
    std::size_t free = 0, total = 0;
  };

  /// Throws if there is no such GPU, or if it lacks float8.
  explicit Gpu(int index);

  /// Makes the context current. Once an error has ruined the context, it throws that error instead.
  [[nodiscard]] Scope enter() const;
  /// Within the scope of `enter`, gives the thread back the context that it had.
  [[nodiscard]] Scope leave() const;
  /// Lets the thread call a library that may allocate or load code while a capture is under way.
  [[nodiscard]] Scope stepOutsideCapture() const;

  /// Calls a function of the driver in the context; `action` completes "CUDA failed to".
  template <typename Function, typename... Arguments>
  void call(std::string_view action, Function function, Arguments... arguments) const {
    const Scope scope = enter();
    check(function(arguments...), action);
  }
  void check(CUresult result, std::string_view action) const;
  /// Whether an error has ruined the context.
  bool isLost() const { return stickyError != CUDA_SUCCESS; }
  /// For destructors: waits for all work, then calls `release` in the context. If it cannot wait,
  /// as in the caller's capture, work may still use the resource, which is left for the next
  /// release.
  void releaseWhenIdle(std::function<void()> release) const;
  /// That wait would spoil a capture. Until this ends, it is put off for all users of this GPU, so
  /// a `release` must not refer to the object that it comes from.
  [[nodiscard]] Scope postponeReleases() const;

  /// The `Gpu` must outlive it.
  Handle<void *> allocate(std::size_t bytes) const;
  /// Pinned host memory, which kernels reach at the same address.
  Handle<void *> allocateOnHost(std::size_t bytes) const;
  /// Allocated and freed in the order of the stream's work, so neither waits, and both may be
  /// captured.
  Handle<void *> allocateOn(void *stream, std::size_t bytes) const;

  /// Null if the driver cannot run this cubin.
  Handle<CUmodule> tryLoad(const void *cubin) const;
  /// Builds `source` for this GPU, through the cache.
  Handle<CUmodule> compile(const f8c::cuda::Source &source) const;
  CUfunction find(CUmodule module, const std::string &symbol) const;
  /// On `blocks` blocks of 256 threads, or as many as a grid holds: every kernel loops over its
  /// work. `arguments` points to a pointer to each.
  void launch(CUfunction function, std::int64_t blocks, void **arguments, void *stream) const;
  template <typename... Arguments>
  void launchWith(CUfunction function, std::int64_t blocks, void *stream,
                  Arguments... arguments) const {
    std::array pointers = {static_cast<void *>(&arguments)...};
    launch(function, blocks, pointers.data(), stream);
  }

  MemoryInfo memory() const;
  /// Such as "sm_90".
  std::string architecture() const;

  const Driver &driver = Driver::get();
  const int index;
  std::string name;
  /// Such as 90.
  int capability = 0;
  int multiprocessors = 0;

private:
  struct Releases;
  static Releases &releasesOf(int index);
  /// The caller holds the lock.
  void runReleases() const;
  void checkAllocation(CUresult result, std::size_t bytes) const;

  Releases &releases = releasesOf(index);
  /// A release that waits shares it, so that its resource stays valid.
  std::shared_ptr<CUctx_st> context;
  mutable std::atomic<CUresult> stickyError = CUDA_SUCCESS;
};

} // namespace f8c::runtime::cuda
