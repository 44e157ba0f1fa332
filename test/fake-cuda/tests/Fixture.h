#pragma once

/// These tests say what CUDA does, and hold the stand-ins to it. They are meant for hardware
/// too, where a failure means that a stand-in is wrong.

#include "lib/cuda/Nvrtc.h"
#include "test/support/CudaCaller.h"
#include "test/support/CudaSource.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

namespace f8c::test {

class Fixture : public CudaCaller {
protected:
  /// Such as 90.
  static int capability() {
    int major = 0, minor = 0;
    EXPECT_CUDA(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
    EXPECT_CUDA(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0));
    return (major * 10) + minor;
  }

  /// It lasts until the test ends.
  CUdeviceptr allocate(std::size_t bytes) {
    CUdeviceptr pointer = 0;
    EXPECT_CUDA(cuMemAlloc(&pointer, bytes));
    owned.emplace_back(this, [pointer](void *) { cuCtxSynchronize(), cuMemFree(pointer); });
    return pointer;
  }

  template <typename T = unsigned>
  CUdeviceptr upload(const std::vector<T> &values) {
    const CUdeviceptr pointer = allocate(values.size() * sizeof(T));
    EXPECT_CUDA(cuMemcpyHtoD(pointer, values.data(), values.size() * sizeof(T)));
    EXPECT_CUDA(cuCtxSynchronize());
    return pointer;
  }

  /// It waits only for the default stream, and for streams that block it.
  template <typename T = unsigned>
  static std::vector<T> download(CUdeviceptr pointer, std::size_t count = 1) {
    std::vector<T> values(count);
    EXPECT_CUDA(cuMemcpyDtoH(values.data(), pointer, count * sizeof(T)));
    return values;
  }

  /// Of a kernel with the argument `unsigned *p`, in which `t` is the thread.
  static cuda::Source sourceOf(const std::string &body, const std::string &attribute = "") {
    return withNumerics(fmt::format("extern \"C\" __global__ {} void kernel(unsigned *p) {{\n"
                                    "const unsigned t = threadIdx.x;\n{}\n}}",
                                    attribute, body));
  }

  CUfunction build(const std::string &body, const std::string &attribute = "") {
    const std::string cubin =
        cuda::compileToCubin(sourceOf(body, attribute), fmt::format("sm_{}", capability()));
    CUmodule module = nullptr;
    CUfunction function = nullptr;
    EXPECT_CUDA(cuModuleLoadData(&module, cubin.data()));
    EXPECT_CUDA(cuModuleGetFunction(&function, module, "kernel"));
    owned.emplace_back(this, [module](void *) { cuCtxSynchronize(), cuModuleUnload(module); });
    return function;
  }

  static CUresult launch(CUfunction kernel, CUdeviceptr p, unsigned blocks, unsigned threads,
                         CUstream stream = nullptr) {
    void *argument = &p;
    return cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, &argument, nullptr);
  }

private:
  std::vector<Handle<void *>> owned;
};

} // namespace f8c::test
