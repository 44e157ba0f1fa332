#pragma once

#include "lib/cuda/Libraries.h"

#include <cuda.h>
#include <cudaTypedefs.h>

namespace f8c::runtime::cuda {

using f8c::cuda::spellVersion;

/// The driver API, opened at run time. Each function is asked for at the version of its typedef,
/// because newer versions of some take other arguments.
class Driver {
  SharedLibrary library{"libcuda.so.1", "the NVIDIA driver"};
  int readVersion() const;
  void *find(const char *name, int since) const;

public:
  /// Throws an error that names what is missing.
  static const Driver &get();

  /// Formats an error, such as "out of memory (error 2)".
  std::string describe(CUresult result) const;
  /// Throws unless `result` is a success; `action` completes "CUDA failed to".
  void check(CUresult result, std::string_view action) const;

  /// Returns a string that distinguishes builds of the driver.
  std::string identity() const { return library.identity(); }

  /// The newest CUDA version that the driver supports, such as 13000.
  const int version = readVersion();

#define F8C_DRIVER(member, name, since)                                                            \
  PFN_##name##_v##since member = reinterpret_cast<PFN_##name##_v##since>(find(#name, since))
  F8C_DRIVER(getErrorString, cuGetErrorString, 6000);
  F8C_DRIVER(init, cuInit, 2000);
  F8C_DRIVER(countDevices, cuDeviceGetCount, 2000);
  F8C_DRIVER(getDevice, cuDeviceGet, 2000);
  F8C_DRIVER(getName, cuDeviceGetName, 2000);
  F8C_DRIVER(getAttribute, cuDeviceGetAttribute, 2000);
  F8C_DRIVER(retainContext, cuDevicePrimaryCtxRetain, 7000);
  F8C_DRIVER(releaseContext, cuDevicePrimaryCtxRelease, 11000);
  F8C_DRIVER(pushContext, cuCtxPushCurrent, 4000);
  F8C_DRIVER(popContext, cuCtxPopCurrent, 4000);
  F8C_DRIVER(synchronizeContext, cuCtxSynchronize, 2000);
  F8C_DRIVER(createStream, cuStreamCreate, 2000);
  F8C_DRIVER(getPriorities, cuCtxGetStreamPriorityRange, 5050);
  F8C_DRIVER(createPriorityStream, cuStreamCreateWithPriority, 5050);
  F8C_DRIVER(createEvent, cuEventCreate, 2000);
  F8C_DRIVER(destroyEvent, cuEventDestroy, 4000);
  F8C_DRIVER(recordEvent, cuEventRecord, 2000);
  F8C_DRIVER(queryEvent, cuEventQuery, 2000);
  F8C_DRIVER(synchronizeEvent, cuEventSynchronize, 2000);
  F8C_DRIVER(timeBetween, cuEventElapsedTime, 2000);
  F8C_DRIVER(waitForEvent, cuStreamWaitEvent, 3020);
  F8C_DRIVER(destroyStream, cuStreamDestroy, 4000);
  F8C_DRIVER(synchronizeStream, cuStreamSynchronize, 2000);
  F8C_DRIVER(getMemory, cuMemGetInfo, 3020);
  F8C_DRIVER(allocate, cuMemAlloc, 3020);
  F8C_DRIVER(free, cuMemFree, 3020);
  F8C_DRIVER(allocateOnHost, cuMemHostAlloc, 2020);
  F8C_DRIVER(freeOnHost, cuMemFreeHost, 2000);
  F8C_DRIVER(allocateOnStream, cuMemAllocAsync, 11020);
  F8C_DRIVER(freeOnStream, cuMemFreeAsync, 11020);
  F8C_DRIVER(fill, cuMemsetD8Async, 3020);
  F8C_DRIVER(upload, cuMemcpyHtoDAsync, 3020);
  F8C_DRIVER(download, cuMemcpyDtoHAsync, 3020);
  F8C_DRIVER(copy, cuMemcpyDtoDAsync, 3020);
  F8C_DRIVER(loadModule, cuModuleLoadData, 2000);
  F8C_DRIVER(unloadModule, cuModuleUnload, 2000);
  F8C_DRIVER(getFunction, cuModuleGetFunction, 2000);
  F8C_DRIVER(launch, cuLaunchKernel, 4000);
  F8C_DRIVER(getCapture, cuStreamGetCaptureInfo, 10010);
  F8C_DRIVER(beginCapture, cuStreamBeginCapture, 10010);
  F8C_DRIVER(endCapture, cuStreamEndCapture, 10000);
  F8C_DRIVER(exchangeCaptureMode, cuThreadExchangeStreamCaptureMode, 10010);
  F8C_DRIVER(destroyGraph, cuGraphDestroy, 10000);
  F8C_DRIVER(instantiate, cuGraphInstantiateWithFlags, 11040);
  F8C_DRIVER(destroyExecutable, cuGraphExecDestroy, 10000);
  F8C_DRIVER(launchGraph, cuGraphLaunch, 10000);
#undef F8C_DRIVER
};

} // namespace f8c::runtime::cuda
