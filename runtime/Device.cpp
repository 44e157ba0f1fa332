#include "lib/Fail.h"
#include "lib/Shape.h"
#include "runtime/Backend.h"

namespace f8c {

std::int64_t runtime::countTiles(const format::KernelT &kernel, std::int64_t rows) {
  const std::int64_t bands = kernel.tile_rows == 0 ? 1 : ceilDiv(rows, kernel.tile_rows);
  return std::max<std::int64_t>(bands * kernel.strips, 1);
}

Device Device::cpu() {
#if F8C_CPU
  return Device(runtime::createCpuBackend());
#else
  fail("this build of f8c has no CPU device; configure it with F8C_CPU=ON");
#endif
}

Device Device::cuda([[maybe_unused]] int index) {
#if F8C_CUDA
  return Device(runtime::createCudaBackend(index));
#else
  fail("this build of f8c has no CUDA device; configure it with F8C_CUDA=ON");
#endif
}

Device Device::best() {
  try {
    return cuda();
  } catch (const Error &) {
    if (!F8C_CPU)
      throw;
    return cpu();
  }
}

DeviceId Device::id() const { return impl->id(); }
std::string Device::target() const { return impl->target(); }
void Device::synchronize(Stream stream) const { impl->synchronize(stream); }

} // namespace f8c
