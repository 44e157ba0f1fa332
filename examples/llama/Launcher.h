#pragma once

#include "examples/llama/kernels/Portable.h"
#include "f8c/CudaModule.h"

#include <optional>

/// Returns a tensor's address, for a kernel.
template <typename T = float>
T *dataOf(const f8c::TensorView &view) {
  return static_cast<T *>(view.data);
}

/// Runs the trainer's kernels on f8c's device: as CUDA kernels on a stream, or as OpenMP loops.
class Launcher {
public:
  explicit Launcher(const f8c::Device &device) {
    if (device.id().kind == f8c::DeviceKind::Cuda)
      // CMake turns kernels/Entries.cuh and its headers into these strings.
      gpu.emplace(device, f8c::CudaSource{
#include "examples/llama/Kernels.inc"
                          });
  }

  /// Calls `kernel` for each of `items`. A GPU gives each item `threads` threads, and numbers
  /// those.
  template <typename Kernel>
  void operator()(const Kernel &kernel, Index items, f8c::Stream stream, int threads = 1) const {
    if (gpu) {
      constexpr Index block = f8c::CudaModule::blockThreads;
      return gpu->launch(Kernel::name, ((items * threads) + block - 1) / block, stream, kernel,
                         items * threads);
    }
    constexpr Index pieces = 256;
    [[maybe_unused]] Index work = items;
    if constexpr (requires { kernel.cost(); })
      work *= kernel.cost();
    // Waking the other threads takes longer than a small loop does.
#pragma omp parallel for schedule(dynamic) if (work >= 1 << 20)
    for (Index piece = 0; piece < pieces; ++piece) {
      // No store can alias a local copy, so its members stay in registers.
      const Kernel own = kernel;
      const Index first = items * piece / pieces, end = items * (piece + 1) / pieces;
#pragma omp simd
      for (Index item = first; item < end; ++item)
        own(item);
    }
  }

private:
  std::optional<f8c::CudaModule> gpu;
};
