#pragma once

/// Finds NVIDIA's libraries at run time, so that one build serves CUDA 12 and 13.

#include "lib/support/SharedLibrary.h"

#include <functional>
#include <optional>
#include <vector>

namespace f8c::cuda {

struct LibraryRequest {
  /// The requirement as an error message states it, such as "NVRTC 12.6 or later".
  std::string need;
  /// The file's name up to its major version, such as "libnvrtc.so".
  std::string stem;
  /// The major versions to try in the file's name. Empty if the library is versioned like CUDA
  /// itself.
  std::vector<int> majors = {};
  /// The library's folder under `nvidia/` in the pip packages for CUDA 12, such as "cuda_nvrtc".
  std::string package;
  /// Returns why a library that loads is unusable, such as "is version 12.1", or nothing if it is
  /// usable.
  std::function<std::optional<std::string>(const SharedLibrary &)> objection;
};

/// Opens the first usable library: one that the process has already loaded, then the system's, then
/// one from pip's `nvidia-*` packages. Major versions that the driver can run come before all
/// others. If there is none, the error lists what was found and where the search looked.
SharedLibrary openLibrary(const LibraryRequest &request);

/// Returns the newest CUDA version that the NVIDIA driver supports, such as 12080, or 0 without a
/// driver.
int driverVersion();

/// Formats a version number: 13000 gives "13.0".
std::string spellVersion(int version);

} // namespace f8c::cuda
