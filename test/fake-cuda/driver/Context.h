#pragma once

#include "test/fake-cuda/driver/Calls.h"

#include <vector>

/// A GPU and its primary context. There are no other contexts.
struct CUctx_st { // NOLINT(readability-identifier-naming): cuda.h names it.
  /// The most that a kernel may ask for; more than 48 KiB only if it opts in.
  int maxSharedBytes() const {
    return (capability == 90 || capability / 10 == 10 ? 227 : 99) << 10;
  }
  /// Refuses with the sticky error, if there is one.
  void checkHealthy() const;

  int device, capability;
  int retains = 0;
  std::int64_t usedBytes = 0;
  /// The first failure of the GPU's work. It lasts as long as the process.
  CUresult stickyError = CUDA_SUCCESS;
  /// The legacy stream first. A destroyed stream stays until its work is done.
  std::vector<std::shared_ptr<CUstream_st>> streams = {};
};

namespace f8c::fake {

using Context = CUctx_st;

/// Refuses unless this thread has a current context that is retained and healthy.
Context &currentContext();

} // namespace f8c::fake
