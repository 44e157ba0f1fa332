#pragma once

#include "f8c/Device.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <vector>

namespace f8c::cli {

/// Collects timings of one piece of work, each over enough calls to dwarf the wait for the device.
class Timer {
public:
  Timer(const Device &device, std::function<void()> work) : device(device), work(std::move(work)) {
    constexpr double shortestSample = 2e-3;
    // A graph settles within three runs.
    for (int i = 0; i < 3; ++i)
      measure();
    while (measure() * calls < shortestSample)
      calls *= 2;
  }

  double sample() { return seconds.emplace_back(measure()); }
  double quantile(double share) {
    std::ranges::sort(seconds);
    return seconds[static_cast<std::size_t>(share * static_cast<double>(seconds.size()))];
  }
  /// In milliseconds.
  std::string quartiles() {
    return fmt::format("{:.3f} to {:.3f}", quantile(0.25) * 1e3, quantile(0.75) * 1e3);
  }

private:
  double measure() {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i)
      work();
    device.synchronize();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
  }

  const Device &device;
  std::function<void()> work;
  int calls = 1;
  std::vector<double> seconds;
};

} // namespace f8c::cli
