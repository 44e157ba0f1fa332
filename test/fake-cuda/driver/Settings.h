#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

namespace f8c::fake {

/// The machine that the stand-ins play, from the FAKE_CUDA_* variables. scripts/with-fake-cuda
/// lists them.
struct Settings {
  static const Settings &get();

  /// The capability of each GPU, such as 90.
  std::vector<int> gpus;
  std::int64_t driverVersion, cublasLtVersion, ncclVersion, memoryBytes, seed;
  /// The seconds for which a rank waits for another.
  double patience;
  /// If not empty, the folder that gets the source of each module that is loaded.
  std::string sources;
  /// If not empty, the file that gets the counts of calls when the process exits.
  std::string calls;
  /// If not empty, what is wrong with this machine, such as "refuses-bias".
  std::string fault;
};

/// Decides every order that CUDA leaves open.
std::mt19937 &chance();

} // namespace f8c::fake
