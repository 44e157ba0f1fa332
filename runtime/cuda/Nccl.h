#pragma once

#include "lib/Fail.h"
#include "lib/SharedLibrary.h"

#include <nccl.h>

namespace f8c::runtime::cuda {

/// NCCL, opened at run time.
struct Nccl {
  /// Throws an error that names what is missing.
  static const Nccl &get() {
    static const Nccl &instance = *new Nccl;
    return instance;
  }

  /// It comes before any other function is looked up, so that an old library is called old.
  int readVersion() const {
    // 2.18 brought ncclCommSplit.
    int found = 0;
    library.get<decltype(ncclGetVersion)>("ncclGetVersion")(&found);
    if (found < 21800)
      fail("NCCL is version {}.{}, and f8c needs 2.18 or later", found / 10000, found / 100 % 100);
    return found;
  }

  /// Throws unless `result` is a success, or may yet be; `action` completes "NCCL failed to".
  void check(ncclResult_t result, std::string_view action,
             ncclComm_t communicator = nullptr) const {
    if (result != ncclSuccess && result != ncclInProgress)
      fail("NCCL failed to {}: {}: {}", action, ncclGetErrorString(result),
           ncclGetLastError(communicator));
  }

  SharedLibrary library{"libnccl.so.2", "NCCL"};
  const int version = readVersion();
  F8C_IMPORT(ncclGetErrorString);
  F8C_IMPORT(ncclGetLastError);
  F8C_IMPORT(ncclGetUniqueId);
  F8C_IMPORT(ncclCommInitRankConfig);
  F8C_IMPORT(ncclCommSplit);
  F8C_IMPORT(ncclCommCount);
  F8C_IMPORT(ncclCommUserRank);
  F8C_IMPORT(ncclCommCuDevice);
  F8C_IMPORT(ncclCommGetAsyncError);
  F8C_IMPORT(ncclCommFinalize);
  F8C_IMPORT(ncclCommDestroy);
  F8C_IMPORT(ncclCommAbort);
  F8C_IMPORT(ncclGroupStart);
  F8C_IMPORT(ncclGroupEnd);
  F8C_IMPORT(ncclAllGather);
  F8C_IMPORT(ncclReduceScatter);
  F8C_IMPORT(ncclAllReduce);
};

} // namespace f8c::runtime::cuda
