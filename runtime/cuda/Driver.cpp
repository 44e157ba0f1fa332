#include "runtime/cuda/Driver.h"

#include "lib/Fail.h"
#include "lib/cuda/Nvrtc.h"

namespace f8c::runtime::cuda {
namespace {

/// As in lib/cuda/device/Numerics.cuh.
constexpr unsigned blockThreads = 256;

} // namespace

void *Driver::find(const char *name, int version) const {
  void *function = nullptr;
  if (getProcAddress(name, &function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr) !=
          CUDA_SUCCESS ||
      !function)
    fail("cannot use the NVIDIA driver: it has no function '{}'", name);
  return function;
}

const Driver &Driver::get() {
  static const Driver &instance = *new Driver([] {
    Driver driver;
    driver.check(driver.init(0), "start");
    int version = 0;
    driver.check(driver.getVersion(&version), "report its version");
    if (version / 1000 < CUDA_VERSION / 1000)
      fail("f8c needs an NVIDIA driver for CUDA {}, but this one is for CUDA {}.{}",
           CUDA_VERSION / 1000, version / 1000, version % 1000 / 10);
    return driver;
  }());
  return instance;
}

void Driver::check(CUresult result, std::string_view action) const {
  if (result == CUDA_SUCCESS)
    return;
  const char *text = nullptr;
  getErrorString(result, &text);
  fail("CUDA failed to {}: {} (error {})", action, text ? text : "unknown",
       static_cast<int>(result));
}

Gpu::Gpu(int index) : index(index) {
  CUdevice device = 0;
  driver.check(driver.getDevice(&device, index), fmt::format("open GPU {}", index));
  auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    driver.check(driver.getAttribute(&value, which, device), "describe the GPU");
    return value;
  };
  capability = (attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10) +
               attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  if (capability < f8c::cuda::oldestArchitecture)
    fail("float8 needs sm_{} or later, but GPU {} is {}", f8c::cuda::oldestArchitecture, index,
         architecture());

  CUcontext primary = nullptr;
  driver.check(driver.retainContext(&primary, device), "open the GPU's context");
  context = {primary, [this, device](CUcontext) { driver.releaseContext(device); }};
}

std::string Gpu::architecture() const { return fmt::format("sm_{}", capability); }

Gpu::Scope Gpu::enter() const {
  driver.check(driver.pushContext(context.get()), "enter the GPU's context");
  return {context.get(), [this](CUcontext popped) { driver.popContext(&popped); }};
}

void Gpu::releaseWhenIdle(const std::function<void()> &release) const {
  if (driver.pushContext(context.get()) != CUDA_SUCCESS)
    return;
  driver.synchronizeContext();
  release();
  CUcontext popped = nullptr;
  driver.popContext(&popped);
}

Handle<CUmodule> Gpu::load(const void *cubin) const {
  const Scope scope = enter();
  CUmodule module = nullptr;
  driver.check(driver.loadModule(&module, cubin), "load the kernels");
  return {module, [this](CUmodule owned) { releaseWhenIdle([&] { driver.unloadModule(owned); }); }};
}

CUfunction Gpu::find(CUmodule module, const std::string &symbol) const {
  const Scope scope = enter();
  CUfunction function = nullptr;
  driver.check(driver.getFunction(&function, module, symbol.c_str()), "find " + symbol);
  return function;
}

void Gpu::launch(CUfunction function, std::int64_t blocks, void **arguments, void *stream) const {
  const Scope scope = enter();
  driver.check(driver.launch(function, std::min<std::int64_t>(blocks, INT32_MAX), 1, 1,
                             blockThreads, 1, 1, 0, static_cast<CUstream>(stream), arguments,
                             nullptr),
               "launch a kernel");
}

} // namespace f8c::runtime::cuda
