#include "runtime/hal/cuda/Driver.h"

#include "lib/support/Fail.h"

namespace f8c::runtime::cuda {

// Runs before any other function is looked up, so that an old driver is reported as too old and not
// as lacking a function.
int Driver::readVersion() const {
  int served = 0;
  if (library.get<decltype(cuDriverGetVersion)>("cuDriverGetVersion")(&served) != CUDA_SUCCESS)
    fail("libcuda.so.1 is the CUDA toolkit's stub, and f8c needs the NVIDIA driver");
  if (served < 12000)
    fail("the NVIDIA driver is for CUDA {}, and f8c needs one for CUDA 12 or later",
         spellVersion(served));
  return served;
}

void *Driver::find(const char *name, int since) const {
  const auto lookUp =
      library.get<std::remove_pointer_t<PFN_cuGetProcAddress_v12000>>("cuGetProcAddress_v2");
  void *function = nullptr;
  if (lookUp(name, &function, since, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr) != CUDA_SUCCESS ||
      !function)
    fail("cannot use the NVIDIA driver: it has no function '{}'", name);
  return function;
}

const Driver &Driver::get() {
  static const Driver &instance = *new Driver([] {
    Driver driver;
    const CUresult result = driver.init(0);
    if (result == CUDA_ERROR_NO_DEVICE)
      fail("the NVIDIA driver finds no GPU; CUDA_VISIBLE_DEVICES may hide one");
    driver.check(result, "start");
    return driver;
  }());
  return instance;
}

std::string Driver::describe(CUresult result) const {
  const char *text = nullptr;
  getErrorString(result, &text);
  return fmt::format("{} (error {})", text ? text : "unknown", static_cast<int>(result));
}

void Driver::check(CUresult result, std::string_view action) const {
  if (result != CUDA_SUCCESS)
    fail("CUDA failed to {}: {}", action, describe(result));
}

} // namespace f8c::runtime::cuda
