#pragma once

/// How the functions of the NCCL stand-in refuse.

#include "test/fake-cuda/Refusal.h"

#include <cuda.h>
#include <nccl.h>

namespace f8c::fake {

using NcclRefusal = Refusal<ncclResult_t>;

/// Prints the reason, keeps it for ncclGetLastError, and returns the status.
ncclResult_t recordError(const NcclRefusal &refusal, std::string_view where);
std::string lastError();

/// Runs `body`, and turns the driver's refusals into NCCL's.
template <typename Body>
auto onGpu(Body &&body) {
  try {
    return body();
  } catch (const Refusal<CUresult> &refusal) {
    throw NcclRefusal(ncclUnhandledCudaError, refusal.what());
  }
}

/// Runs the body of the API function `name`, which returns a status. It takes no lock.
template <typename Body>
ncclResult_t callNccl(std::string_view name, Body &&body) {
  try {
    return onGpu(body);
  } catch (const NcclRefusal &refusal) {
    return recordError(refusal, name);
  }
}

} // namespace f8c::fake
