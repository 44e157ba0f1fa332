#pragma once

#include "f8c/Device.h"

#include <array>
#include <map>

namespace f8c {
namespace runtime {
class CustomKernels;
} // namespace runtime

/// CUDA C++17, which can include only these headers.
struct CudaSource {
  std::string text;
  /// Maps the name in an `#include "..."` to that header's text.
  std::map<std::string, std::string> headers = {};
};

/// A trainer's own GPU kernels, for programs that are built without nvcc. They are compiled as
/// f8c's are: by NVRTC, through the cache, and with no contraction into FMAs. Copies are cheap, and
/// any thread may launch.
class CudaModule {
public:
  /// The threads in each block of a launch.
  static constexpr int blockThreads = 256;

  /// Throws if `device` is not a GPU. A source that does not compile throws with NVRTC's log.
  CudaModule(const Device &device, const CudaSource &source);

  /// Moving a module copies it, so that no handle is ever empty.
  CudaModule(const CudaModule &) = default;
  CudaModule &operator=(const CudaModule &) = default;

  /// Launches an `extern "C"` kernel on up to 2^31 - 1 blocks; with none it does nothing. The
  /// arguments must have exactly the types of the kernel's parameters, which nothing can check.
  /// The module must outlive a graph that captures the launch.
  template <typename... Arguments>
  void launch(std::string_view kernel, std::int64_t blocks, Stream stream,
              Arguments... arguments) const {
    std::array<void *, sizeof...(Arguments)> pointers = {static_cast<void *>(&arguments)...};
    launchIndirect(kernel, blocks, stream, pointers.data());
  }
  /// Takes a pointer to each argument, as `cuLaunchKernel` does.
  void launchIndirect(std::string_view kernel, std::int64_t blocks, Stream stream,
                      void **arguments) const;

private:
  std::shared_ptr<runtime::CustomKernels> impl;
};

} // namespace f8c
