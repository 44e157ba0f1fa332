#include "test/fake-cuda/driver/Settings.h"

#include <cublas_api.h>
#include <cuda.h>
#include <fmt/format.h>

#include <regex>

namespace f8c::fake {
namespace {

/// A mistyped variable ends the program, since no status would tell of it.
std::string read(const char *variable, const std::string &usual, const std::string &pattern) {
  const char *value = std::getenv(variable);
  if (!value || !*value)
    return usual;
  if (std::regex_match(value, std::regex(pattern)))
    return value;
  fmt::print(stderr, "fake-cuda: expected {} to be like '{}', but got '{}'\n", variable, usual,
             value);
  std::_Exit(2);
}

std::int64_t readNumber(const char *variable, std::int64_t usual) {
  return std::stoll(read(variable, std::to_string(usual), R"(\d{1,18})"));
}

/// Of the indices in CUDA_VISIBLE_DEVICES, the first that is invalid ends the list.
std::vector<int> readGpus() {
  auto numbersIn = [](const std::string &text, const char *pattern) {
    const std::regex number(pattern);
    std::vector<int> numbers;
    for (std::sregex_iterator match(text.begin(), text.end(), number), end; match != end; ++match)
      numbers.push_back(std::atoi(match->str().c_str())); // NOLINT(bugprone-*): it is digits.
    return numbers;
  };
  std::vector<int> all =
      numbersIn(read("FAKE_CUDA_ARCH", "sm_90", R"(sm_\d{2,3}(,sm_\d{2,3})*)"), R"(\d+)");
  const char *chosen = std::getenv("CUDA_VISIBLE_DEVICES");
  if (!chosen)
    return all;
  std::vector<int> visible;
  for (const int index : numbersIn(chosen, R"(-?\d{1,9})")) {
    if (index < 0 || index >= std::ssize(all))
      break;
    visible.push_back(all[index]);
  }
  return visible;
}

} // namespace

const Settings &Settings::get() {
  static const Settings &instance = *[] {
    const std::int64_t driver = readNumber("FAKE_CUDA_DRIVER", CUDA_VERSION);
    // Such as 120800 for 12080.
    const std::int64_t cublasLt =
        driver == CUDA_VERSION ? CUBLAS_VERSION : (driver / 1000 * 10000) + (driver % 1000 * 10);
    return new Settings{
        .gpus = readGpus(),
        .driverVersion = driver,
        .cublasLtVersion = readNumber("FAKE_CUDA_CUBLASLT", cublasLt),
        .ncclVersion = readNumber("FAKE_CUDA_NCCL", 22809),
        .memoryBytes = readNumber("FAKE_CUDA_MEMORY", std::int64_t{8} << 30),
        .seed = readNumber("FAKE_CUDA_SEED", 0),
        .patience = std::stod(read("FAKE_CUDA_PATIENCE", "120", R"(\d{1,9}(\.\d{1,9})?)")),
        .sources = read("FAKE_CUDA_SOURCES", "", ".*"),
        .calls = read("FAKE_CUDA_CALLS", "", ".*"),
        .fault = read("FAKE_CUDA_FAULT", "",
                      "refuses-(modes|float8|bias|short-blocks|late|all)|misreads-scales|mps")};
  }();
  return instance;
}

std::mt19937 &chance() {
  static std::mt19937 engine(Settings::get().seed);
  return engine;
}

} // namespace f8c::fake
