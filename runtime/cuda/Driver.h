#pragma once

#include "lib/SharedLibrary.h"

#include <cuda.h>
#include <cudaTypedefs.h>

namespace f8c::runtime::cuda {

/// The driver API, opened at run time. Each function is asked for at the version of its typedef,
/// because newer versions of some take other arguments.
class Driver {
  SharedLibrary library{"libcuda.so.1", "the NVIDIA driver"};
  PFN_cuGetProcAddress_v12000 getProcAddress =
      library.get<std::remove_pointer_t<PFN_cuGetProcAddress_v12000>>("cuGetProcAddress_v2");
  void *find(const char *name, int version) const;

public:
  /// Throws an error that names what is missing.
  static const Driver &get();

  /// Throws unless `result` is a success; `action` completes "CUDA failed to".
  void check(CUresult result, std::string_view action) const;

#define F8C_DRIVER(member, name, version)                                                          \
  PFN_##name##_v##version member = reinterpret_cast<PFN_##name##_v##version>(find(#name, version))
  F8C_DRIVER(getErrorString, cuGetErrorString, 6000);
  F8C_DRIVER(init, cuInit, 2000);
  F8C_DRIVER(getVersion, cuDriverGetVersion, 2020);
  F8C_DRIVER(getDevice, cuDeviceGet, 2000);
  F8C_DRIVER(getAttribute, cuDeviceGetAttribute, 2000);
  F8C_DRIVER(retainContext, cuDevicePrimaryCtxRetain, 7000);
  F8C_DRIVER(releaseContext, cuDevicePrimaryCtxRelease, 11000);
  F8C_DRIVER(pushContext, cuCtxPushCurrent, 4000);
  F8C_DRIVER(popContext, cuCtxPopCurrent, 4000);
  F8C_DRIVER(synchronizeContext, cuCtxSynchronize, 2000);
  F8C_DRIVER(synchronizeStream, cuStreamSynchronize, 2000);
  F8C_DRIVER(allocate, cuMemAlloc, 3020);
  F8C_DRIVER(free, cuMemFree, 3020);
  F8C_DRIVER(fill, cuMemsetD8Async, 3020);
  F8C_DRIVER(upload, cuMemcpyHtoDAsync, 3020);
  F8C_DRIVER(download, cuMemcpyDtoHAsync, 3020);
  F8C_DRIVER(copy, cuMemcpyDtoDAsync, 3020);
  F8C_DRIVER(loadModule, cuModuleLoadData, 2000);
  F8C_DRIVER(unloadModule, cuModuleUnload, 2000);
  F8C_DRIVER(getFunction, cuModuleGetFunction, 2000);
  F8C_DRIVER(launch, cuLaunchKernel, 4000);
#undef F8C_DRIVER
};

/// One GPU, through its primary context, which the CUDA runtime API and PyTorch share.
class Gpu {
public:
  /// Makes the context current on this thread for as long as it lives.
  using Scope = Handle<CUcontext>;

  explicit Gpu(int index);

  [[nodiscard]] Scope enter() const;
  /// For destructors: waits for all work, then calls `release` in the context. It never throws.
  void releaseWhenIdle(const std::function<void()> &release) const;

  Handle<CUmodule> load(const void *cubin) const;
  CUfunction find(CUmodule module, const std::string &symbol) const;
  /// On `blocks` blocks of 256 threads, or as many as a grid holds: every kernel loops over its
  /// work. `arguments` points to a pointer to each.
  void launch(CUfunction function, std::int64_t blocks, void **arguments, void *stream) const;

  /// Such as "sm_90".
  std::string architecture() const;

  const Driver &driver = Driver::get();
  const int index;
  /// Such as 90.
  int capability = 0;
  int multiprocessors = 0;

private:
  Handle<CUcontext> context;
};

} // namespace f8c::runtime::cuda
