#include "runtime/hal/cuda/Gpu.h"

#include "lib/cuda/device/Block.h"
#include "lib/support/Fail.h"
#include "lib/support/Shape.h"
#include "lib/target/TargetInfo.h"
#include "runtime/hal/Backend.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <mutex>
#include <utility>

int f8c::runtime::countGpus() {
  const cuda::Driver &driver = cuda::Driver::get();
  int count = 0;
  driver.check(driver.countDevices(&count), "count the GPUs");
  return count;
}

namespace f8c::runtime::cuda {
namespace {

/// Whether cuda.h documents the error as sticky: the process can do no more work on the GPU.
bool isSticky(CUresult result) {
  constexpr std::array sticky = {226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
  return std::ranges::count(sticky, result) > 0;
}

} // namespace

struct Gpu::Releases {
  /// Recursive, because a release through the caller's allocator may free memory from
  /// `Device::allocate`, which starts another release.
  std::recursive_mutex mutex;
  int captures = 0;
  std::vector<std::function<void()>> waiting;
};

Gpu::Releases &Gpu::releasesOf(int index) {
  static std::mutex mutex;
  static auto &ofGpus = *new std::map<int, Releases>;
  const std::scoped_lock lock(mutex);
  return ofGpus[index];
}

Gpu::Gpu(int index) : index(index) {
  if (const int count = countGpus(); index < 0 || index >= count)
    fail("there is no GPU {}: the NVIDIA driver finds {}", index, count);
  CUdevice device = 0;
  check(driver.getDevice(&device, index), "open the GPU");
  std::array<char, 256> text{};
  check(driver.getName(text.data(), text.size() - 1, device), "describe the GPU");
  name = text.data();
  auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(driver.getAttribute(&value, which, device), "describe the GPU");
    return value;
  };
  capability = (attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10) +
               attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  if (capability < TargetInfo::oldestCapability)
    fail("float8 needs sm_{} or later, but GPU {} ({}) is {}", TargetInfo::oldestCapability, index,
         name, architecture());

  CUcontext primary = nullptr;
  check(driver.retainContext(&primary, device), "open the GPU's context");
  context = {primary, [release = driver.releaseContext, device](CUcontext) { release(device); }};
}

std::string Gpu::architecture() const { return fmt::format("sm_{}", capability); }

Gpu::MemoryInfo Gpu::memory() const {
  MemoryInfo info;
  call("measure the GPU's memory", driver.getMemory, &info.free, &info.total);
  return info;
}

void Gpu::check(CUresult result, std::string_view action) const {
  if (result == CUDA_SUCCESS)
    return;
  if (!isSticky(result))
    return driver.check(result, action);
  stickyError = result;
  // Work is asynchronous, so `action` says nothing of the cause.
  fail("earlier work on GPU {} failed, and this process cannot use the GPU again: {}", index,
       driver.describe(result));
}

Gpu::Scope Gpu::enter() const {
  check(stickyError, "");
  check(driver.pushContext(context.get()), "enter the GPU's context");
  return {this, [](const Gpu *gpu) {
            CUcontext popped = nullptr;
            gpu->driver.popContext(&popped);
          }};
}

Gpu::Scope Gpu::leave() const {
  CUcontext popped = nullptr;
  check(driver.popContext(&popped), "leave the GPU's context");
  return {this, [popped](const Gpu *gpu) { gpu->driver.pushContext(popped); }};
}

Gpu::Scope Gpu::stepOutsideCapture() const {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  check(driver.exchangeCaptureMode(&mode), "set the capture mode");
  return {this, [mode](const Gpu *gpu) mutable { gpu->driver.exchangeCaptureMode(&mode); }};
}

void Gpu::releaseWhenIdle(std::function<void()> release) const {
  const std::scoped_lock lock(releases.mutex);
  releases.waiting.emplace_back([alive = context, release = std::move(release)] { release(); });
  runReleases();
}

Gpu::Scope Gpu::postponeReleases() const {
  const std::scoped_lock lock(releases.mutex);
  ++releases.captures;
  return {this, [](const Gpu *gpu) {
            const std::scoped_lock lock(gpu->releases.mutex);
            --gpu->releases.captures;
            gpu->runReleases();
          }};
}

void Gpu::runReleases() const {
  if (releases.captures > 0 || releases.waiting.empty() || stickyError != CUDA_SUCCESS ||
      driver.pushContext(context.get()) != CUDA_SUCCESS)
    return;
  if (driver.synchronizeContext() == CUDA_SUCCESS)
    for (const std::function<void()> &release : std::exchange(releases.waiting, {}))
      release();
  CUcontext popped = nullptr;
  driver.popContext(&popped);
}

void Gpu::checkAllocation(CUresult result, std::size_t bytes) const {
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    const MemoryInfo info = memory();
    failOutOfMemory("cannot allocate {} on GPU {}, which has {} free of {}", spellBytes(bytes),
                    index, spellBytes(info.free), spellBytes(info.total));
  }
  check(result, "allocate memory");
}

Handle<void *> Gpu::allocate(std::size_t bytes) const {
  const Scope scope = enter();
  CUdeviceptr pointer = 0;
  checkAllocation(driver.allocate(&pointer, std::max<std::size_t>(bytes, 1)), bytes);
  return {std::bit_cast<void *>(pointer), [this](void *owned) {
            releaseWhenIdle(std::bind_front(driver.free, std::bit_cast<CUdeviceptr>(owned)));
          }};
}

Handle<void *> Gpu::allocateOnHost(std::size_t bytes) const {
  void *memory = nullptr;
  call("allocate pinned memory", driver.allocateOnHost, &memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP);
  return {memory,
          [this](void *owned) { releaseWhenIdle(std::bind_front(driver.freeOnHost, owned)); }};
}

Handle<void *> Gpu::allocateOn(void *stream, std::size_t bytes) const {
  const Scope scope = enter();
  auto *queue = static_cast<CUstream>(stream);
  CUdeviceptr pointer = 0;
  checkAllocation(driver.allocateOnStream(&pointer, bytes, queue), bytes);
  return {std::bit_cast<void *>(pointer), [this, queue](void *owned) {
            if (driver.pushContext(context.get()) != CUDA_SUCCESS)
              return;
            driver.freeOnStream(std::bit_cast<CUdeviceptr>(owned), queue);
            CUcontext popped = nullptr;
            driver.popContext(&popped);
          }};
}

Handle<CUmodule> Gpu::tryLoad(const void *cubin) const {
  const Scope scope = enter();
  CUmodule module = nullptr;
  const CUresult result = driver.loadModule(&module, cubin);
  // The last two are a driver's answers to a cubin from a newer CUDA.
  if (result == CUDA_ERROR_NO_BINARY_FOR_GPU || result == CUDA_ERROR_INVALID_IMAGE ||
      result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION || result == CUDA_ERROR_INVALID_SOURCE)
    return nullptr;
  check(result, "load the kernels");
  return {module,
          [this](CUmodule owned) { releaseWhenIdle(std::bind_front(driver.unloadModule, owned)); }};
}

Handle<CUmodule> Gpu::compile(const f8c::cuda::Source &source) const {
  Handle<CUmodule> module = tryLoad(f8c::cuda::compileToCubin(source, architecture()).data());
  if (!module)
    fail("the NVIDIA driver, which is for CUDA {}, cannot run what NVRTC {} builds for {}; update "
         "the driver",
         spellVersion(driver.version), f8c::cuda::nvrtcVersion(), architecture());
  return module;
}

CUfunction Gpu::find(CUmodule module, const std::string &symbol) const {
  CUfunction function = nullptr;
  call("find " + symbol, driver.getFunction, &function, module, symbol.c_str());
  return function;
}

void Gpu::launch(CUfunction function, std::int64_t blocks, void **arguments, void *stream) const {
  call("launch a kernel", driver.launch, function, std::min<std::int64_t>(blocks, INT32_MAX), 1, 1,
       blockThreads, 1, 1, 0, static_cast<CUstream>(stream), arguments, nullptr);
}

} // namespace f8c::runtime::cuda
