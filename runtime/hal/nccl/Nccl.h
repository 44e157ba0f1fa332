#pragma once

#include "lib/cuda/Libraries.h"
#include "lib/support/Fail.h"

#include <nccl.h>

namespace f8c::runtime::cuda {

/// NCCL, opened at run time.
struct Nccl {
  /// Throws an error that names what is missing.
  static const Nccl &get() {
    static const Nccl &instance = *new Nccl;
    return instance;
  }

  /// Returns NCCL's version code, such as 22809.
  static int versionOf(const SharedLibrary &library) {
    int found = 0;
    library.get<decltype(ncclGetVersion)>("ncclGetVersion")(&found);
    return found;
  }

  static std::optional<std::string> objectionTo(const SharedLibrary &library) {
    // 2.18 brought ncclCommSplit.
    if (const int found = versionOf(library); found < 21800)
      return fmt::format("is version {}.{}", found / 10000, found / 100 % 100);
    return std::nullopt;
  }

  /// Throws unless `result` is a success or in progress; `action` completes "NCCL failed to".
  void check(ncclResult_t result, std::string_view action,
             ncclComm_t communicator = nullptr) const {
    if (result != ncclSuccess && result != ncclInProgress)
      fail("NCCL failed to {}: {}: {}", action, ncclGetErrorString(result),
           ncclGetLastError(communicator));
  }

  SharedLibrary library = f8c::cuda::openLibrary({.need = "NCCL 2.18 or later",
                                                  .stem = "libnccl.so",
                                                  .majors = {2},
                                                  .package = "nccl",
                                                  .objection = objectionTo});
  const int version = versionOf(library);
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
