/// Finding functions by name and version, and the words for each error.

#include "test/fake-cuda/driver/Calls.h"
#include "test/fake-cuda/driver/Settings.h"

#include <cudaTypedefs.h>

#include <vector>

using namespace f8c::fake;

namespace {

struct Entry {
  std::string_view name;
  /// The version that brought in this signature.
  int version;
  void *function;
};

/// Answers for a signature other than that in cuda.h, which a caller hardly meant to get.
CUresult wrongSignature() {
  return Refusal(CUDA_ERROR_NOT_SUPPORTED, "at the version asked for, it takes other arguments")
      .report("a function from cuGetProcAddress");
}

/// The first version of cuStreamGetCaptureInfo, which every driver still has.
CUresult getCaptureStatus(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id) {
  return cuStreamGetCaptureInfo(stream, status, id, nullptr, nullptr, nullptr, nullptr);
}
static_assert(std::is_same_v<decltype(&getCaptureStatus), PFN_cuStreamGetCaptureInfo_v10010>);

// The cast holds each function to its typedef.
#define F8C_SINCE(version, name)                                                                   \
  Entry { #name, version, reinterpret_cast<void *>(static_cast<PFN_##name##_v##version>(name)) }
#define F8C_OTHER(version, name)                                                                   \
  Entry { #name, version, reinterpret_cast<void *>(wrongSignature) }
// It cannot pass `name` to the other two: cuda.h would add its _v2 before they spell it.
#define F8C_REVISED(first, version, name)                                                          \
  Entry{#name, first, reinterpret_cast<void *>(wrongSignature)}, Entry {                           \
    #name, version, reinterpret_cast<void *>(static_cast<PFN_##name##_v##version>(name))           \
  }

/// The versions of one name go from old to new.
const std::vector<Entry> &entries = *new std::vector<Entry>{
    F8C_SINCE(6000, cuGetErrorString),
    F8C_SINCE(2000, cuInit),
    F8C_SINCE(2020, cuDriverGetVersion),
    F8C_SINCE(2000, cuDeviceGet),
    F8C_SINCE(2000, cuDeviceGetCount),
    F8C_SINCE(2000, cuDeviceGetName),
    F8C_SINCE(2000, cuDeviceGetAttribute),
    F8C_REVISED(2000, 3020, cuDeviceTotalMem),
    F8C_SINCE(7000, cuDevicePrimaryCtxRetain),
    F8C_REVISED(7000, 11000, cuDevicePrimaryCtxRelease),
    F8C_SINCE(7000, cuDevicePrimaryCtxGetState),
    F8C_REVISED(2000, 4000, cuCtxPushCurrent),
    F8C_REVISED(2000, 4000, cuCtxPopCurrent),
    F8C_SINCE(4000, cuCtxSetCurrent),
    F8C_SINCE(4000, cuCtxGetCurrent),
    F8C_SINCE(2000, cuCtxGetDevice),
    F8C_OTHER(13000, cuCtxGetDevice),
    F8C_SINCE(2000, cuCtxSynchronize),
    F8C_OTHER(13000, cuCtxSynchronize),
    F8C_REVISED(2000, 3020, cuMemGetInfo),
    F8C_REVISED(2000, 3020, cuMemAlloc),
    F8C_REVISED(2000, 3020, cuMemFree),
    F8C_SINCE(2020, cuMemHostAlloc),
    F8C_SINCE(2000, cuMemFreeHost),
    F8C_SINCE(11020, cuMemAllocAsync),
    F8C_SINCE(11020, cuMemFreeAsync),
    F8C_REVISED(2000, 3020, cuMemcpyHtoD),
    F8C_REVISED(2000, 3020, cuMemcpyDtoH),
    F8C_REVISED(2000, 3020, cuMemcpyHtoDAsync),
    F8C_REVISED(2000, 3020, cuMemcpyDtoHAsync),
    F8C_REVISED(3000, 3020, cuMemcpyDtoDAsync),
    F8C_SINCE(3020, cuMemsetD8Async),
    F8C_SINCE(3020, cuMemsetD32Async),
    F8C_SINCE(5050, cuCtxGetStreamPriorityRange),
    F8C_SINCE(2000, cuStreamCreate),
    F8C_SINCE(5050, cuStreamCreateWithPriority),
    F8C_REVISED(2000, 4000, cuStreamDestroy),
    F8C_SINCE(2000, cuStreamSynchronize),
    F8C_SINCE(2000, cuStreamQuery),
    F8C_SINCE(3020, cuStreamWaitEvent),
    F8C_SINCE(2000, cuEventCreate),
    F8C_REVISED(2000, 4000, cuEventDestroy),
    F8C_SINCE(2000, cuEventRecord),
    F8C_SINCE(2000, cuEventSynchronize),
    F8C_SINCE(2000, cuEventQuery),
    // Its second version takes the same arguments.
    F8C_SINCE(2000, cuEventElapsedTime),
    F8C_REVISED(10000, 10010, cuStreamBeginCapture),
    F8C_SINCE(10000, cuStreamEndCapture),
    Entry{"cuStreamGetCaptureInfo", 10010, reinterpret_cast<void *>(getCaptureStatus)},
    F8C_OTHER(11030, cuStreamGetCaptureInfo),
    F8C_SINCE(10010, cuThreadExchangeStreamCaptureMode),
    F8C_SINCE(10000, cuGraphDestroy),
    F8C_SINCE(11040, cuGraphInstantiateWithFlags),
    F8C_SINCE(10000, cuGraphExecDestroy),
    F8C_SINCE(10000, cuGraphLaunch),
    F8C_SINCE(2000, cuModuleLoadData),
    F8C_SINCE(2000, cuModuleUnload),
    F8C_SINCE(2000, cuModuleGetFunction),
    F8C_SINCE(9000, cuFuncSetAttribute),
    F8C_SINCE(4000, cuLaunchKernel),
};

} // namespace

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *outcome) {
  return call(__func__, [&] {
    require(version <= Settings::get().driverVersion, CUDA_ERROR_INVALID_VALUE,
            "version {} is newer than the driver", version);
    require(flags != CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, CUDA_ERROR_NOT_SUPPORTED,
            "a per-thread default stream is not modelled");
    *function = nullptr;
    CUdriverProcAddressQueryResult found = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    for (const Entry &entry : entries)
      if (entry.name == name) {
        *function = entry.version <= version ? entry.function : *function;
        found =
            *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
      }
    if (outcome)
      *outcome = found;
  });
}

// The reason itself has gone to standard error.
CUresult cuGetErrorString(CUresult error, const char **text) {
  *text = error == CUDA_SUCCESS ? "no error" : "the stand-in refused";
  return CUDA_SUCCESS;
}
