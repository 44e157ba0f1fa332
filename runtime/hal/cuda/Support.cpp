#include "runtime/hal/cuda/Support.h"

namespace f8c::runtime::cuda {

f8c::cuda::Source SupportKernels::source() {
  return {
#include "runtime/hal/cuda/Support.inc"
  };
}

SupportKernels::SupportKernels(const Gpu &gpu)
    : gpu(gpu), module(gpu.compile(source())),
      appendKernel(gpu.find(module.get(), "f8c_append_amaxes")) {}

void SupportKernels::appendAmaxes(const HistoryTable *table, std::size_t count,
                                  Stream stream) const {
  gpu.launchWith(appendKernel, static_cast<std::int64_t>(count), stream, table);
}

} // namespace f8c::runtime::cuda
