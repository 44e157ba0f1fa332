#pragma once

/// Finds NVIDIA's libraries at run time, so that one build serves CUDA 12 and 13.

#include "lib/support/SharedLibrary.h"

#include <functional>
#include <optional>
#include <vector>

namespace f8c::cuda {

struct LibraryRequest {
  /// For error messages, such as "NVRTC 12.6 or later".
  std::string need;
  /// The file's name up to its major version, such as "libnvrtc.so".
  std::string stem;
  /// Those of its file names. Empty for a library whose major version is CUDA's.
  std::vector<int> majors = {};
  /// Its folder under `nvidia/` in the pip packages for CUDA 12, such as "cuda_nvrtc".
  std::string package;
  /// Says why a library that loads cannot be used, such as "is version 12.1".
  std::function<std::optional<std::string>(const SharedLibrary &)> objection;
};

/// Takes the first usable library among those that the process has loaded, then the system's, then
/// those of pip's `nvidia-*` packages. Major versions that the driver can run come before all
/// others. If there is none, the error lists what was found and where the search looked.
SharedLibrary openLibrary(const LibraryRequest &request);

/// The newest CUDA that the NVIDIA driver serves, such as 12080, or 0 if there is no driver.
int driverVersion();

/// Such as "13.0" for 13000.
std::string spellVersion(int version);

} // namespace f8c::cuda
