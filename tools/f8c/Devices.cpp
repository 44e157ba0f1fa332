#include "lib/support/Fail.h"
#include "lib/support/Shape.h"
#include "runtime/hal/Backend.h"
#include "tools/f8c/support/Commands.h"

#include <algorithm>

namespace f8c::cli {
namespace {

/// Runs `print`, and prints its error instead if it has one.
void printOrExplain(std::string_view label, const std::function<void()> &print) {
  try {
    print();
  } catch (const Error &error) {
    fmt::print("{}: cannot be used: {}\n", label, error.what());
  }
}

void printFacts(std::string_view title, const runtime::Facts &facts) {
  fmt::print("{}\n", title);
  for (const auto &[topic, text] : facts)
    fmt::print("  {:19}{}\n", topic, text);
}

void printDevice(const Device &device) {
  printFacts(device.description(), backendOf(device).facts());
}

} // namespace

void listDevices() {
  printOrExplain("cpu", [] { printDevice(Device::cpu()); });
  printOrExplain("cuda", [] {
    for (int index = 0, count = runtime::countGpus(); index < count; ++index)
      printOrExplain(toString({DeviceKind::Cuda, index}),
                     [&] { printDevice(Device::cuda(index)); });
  });
  printOrExplain("auto", [] { fmt::print("auto: {}\n", toString(Device::best().id())); });
  if (const runtime::Facts libraries = runtime::findCudaLibraries(); !libraries.empty())
    printFacts("CUDA libraries", libraries);
}

Device openDevice(const std::string &name) {
  if (name == "cpu")
    return Device::cpu();
  if (name == "cuda")
    return Device::cuda();
  Device device = Device::best();
  fmt::print(stderr, "f8c: using {}\n", device.description());
  return device;
}

void runOnDevice(const std::string &name, const std::function<void(const Device &)> &work) {
  const Device device = openDevice(name);
  const std::vector<std::string> described = device.fallbacks();
  work(device);
  for (const auto &[cause, details] : backendOf(device).fallbacks())
    if (std::ranges::count(described, cause) == 0)
      fmt::print(stderr, "f8c: GEMMs took a slower route because {}: {}\n", cause, details);
}

} // namespace f8c::cli
