#pragma once

#include "runtime/hal/Backend.h"

namespace f8c::cli {

/// The median of some values, and their quartiles.
struct Spread {
  static Spread of(std::vector<double> values);

  Spread times(double factor) const { return {median * factor, low * factor, high * factor}; }
  /// Such as "1.20 (1.18 to 1.31)".
  std::string toString(int decimals) const;

  double median, low, high;
};

/// Collects timings of one piece of work by the device's clock, each over enough calls to dwarf the
/// wait for the device. The work goes on the default stream.
class Timer {
public:
  /// Warms up.
  Timer(const Device &device, std::function<void()> work);

  double sample();
  /// Of one call.
  Spread seconds() const { return Spread::of(onDevice); }
  /// Until a call returns to the host.
  Spread hostSeconds() const { return Spread::of(onHost); }
  /// Of its samples, each over that of `other` in the same round.
  Spread over(const Timer &other) const;

private:
  const std::unique_ptr<runtime::Clock> clock;
  std::function<void()> work;
  int calls = 1;
  std::vector<double> onDevice, onHost;
};

/// Calls each of `turns` once a round, forwards and backwards by turns. By default there are 15
/// rounds, or as few as 3 if they take more than 20 seconds.
void alternate(const std::vector<std::function<void()>> &turns, std::optional<int> rounds);
void alternate(const std::vector<Timer *> &timers, std::optional<int> rounds);

} // namespace f8c::cli
