#include "f8c/CudaModule.h"

#include "lib/cuda/device/Block.h"
#include "lib/support/Fail.h"
#include "lib/support/Shape.h"
#include "runtime/hal/Backend.h"

namespace f8c {

static_assert(CudaModule::blockThreads == blockThreads);

CudaModule::CudaModule(const Device &device, const CudaSource &source)
    : impl(backendOf(device).compile(source)) {
  if (!impl)
    fail("expected a GPU for CUDA source, but got {}", toString(device.id()));
}

void CudaModule::launchIndirect(std::string_view kernel, std::int64_t blocks, Stream stream,
                                void **arguments) const {
  if (blocks < 0 || blocks > INT32_MAX)
    fail("expected from 0 to {} blocks for the kernel '{}', but got {}", INT32_MAX, kernel, blocks);
  if (blocks > 0)
    impl->launch(kernel, blocks, arguments, stream);
}

} // namespace f8c
