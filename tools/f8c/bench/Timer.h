#pragma once

#include "runtime/hal/Backend.h"

namespace f8c::cli {

/// The median of some values, and their quartiles.
struct Spread {
  static Spread of(std::vector<double> values);

  Spread times(double factor) const { return {median * factor, low * factor, high * factor}; }
  /// Formats the spread, such as "1.20 (1.18 to 1.31)".
  std::string toString(int decimals) const;

  double median, low, high;
};

/// Collects timings of one piece of work by the device's clock, each over enough calls to dwarf the
/// wait for the device. The work goes on the default stream.
class Timer {
public:
  /// Warms the work up, and chooses the number of calls in a sample.
  Timer(const Device &device, std::function<void()> work);

  double sample();
  /// Returns the device time of one call.
  Spread seconds() const { return Spread::of(onDevice); }
  /// Returns the time until one call returns to the host.
  Spread hostSeconds() const { return Spread::of(onHost); }
  /// Returns the ratios of this timer's samples to those of `other` from the same rounds.
  Spread over(const Timer &other) const;

private:
  const std::unique_ptr<runtime::Clock> clock;
  std::function<void()> work;
  int calls = 1;
  std::vector<double> onDevice, onHost;
};

/// Calls each of `turns` once a round, and reverses their order after each round. By default there
/// are 15 rounds, or as few as 3 if they take more than 20 seconds.
void alternate(const std::vector<std::function<void()>> &turns, std::optional<int> rounds);
void alternate(const std::vector<Timer *> &timers, std::optional<int> rounds);

} // namespace f8c::cli
