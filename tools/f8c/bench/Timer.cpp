#include "tools/f8c/bench/Timer.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>

namespace f8c::cli {
namespace {

using HostTime = std::chrono::steady_clock;

double secondsSince(HostTime::time_point start) {
  return std::chrono::duration<double>(HostTime::now() - start).count();
}

} // namespace

Spread Spread::of(std::vector<double> values) {
  std::ranges::sort(values);
  auto at = [&](double share) {
    const double position = share * static_cast<double>(values.size() - 1);
    const double below = std::floor(position);
    return std::lerp(values.at(static_cast<std::size_t>(below)),
                     values.at(static_cast<std::size_t>(std::ceil(position))), position - below);
  };
  return {at(0.5), at(0.25), at(0.75)};
}

std::string Spread::toString(int decimals) const {
  return fmt::format("{1:.{0}f} ({2:.{0}f} to {3:.{0}f})", decimals, median, low, high);
}

Timer::Timer(const Device &device, std::function<void()> work)
    : clock(backendOf(device).createClock()), work(std::move(work)) {
  // The first run may load libraries, so its time is not representative. A `Graph` is captured
  // within three runs, but that makes no measurable difference to work that takes seconds.
  constexpr int warmUps = 4, mostCalls = 1 << 16;
  constexpr double shortestSample = 2e-3, longWork = 2;
  sample();
  double last = sample();
  for (int i = 2; i < warmUps && last < longWork; ++i)
    last = sample();
  while (last * calls < shortestSample && calls < mostCalls) {
    calls *= 2;
    last = sample();
  }
  onDevice.clear();
  onHost.clear();
}

double Timer::sample() {
  clock->mark(nullptr);
  const HostTime::time_point start = HostTime::now();
  for (int i = 0; i < calls; ++i)
    work();
  onHost.push_back(secondsSince(start) / calls);
  clock->mark(nullptr);
  return onDevice.emplace_back(clock->read().back() / calls);
}

Spread Timer::over(const Timer &other) const {
  std::vector<double> ratios(onDevice.size());
  std::ranges::transform(onDevice, other.onDevice, ratios.begin(), std::divides());
  return Spread::of(ratios);
}

void alternate(const std::vector<std::function<void()>> &turns, std::optional<int> rounds) {
  constexpr int usual = 15, fewest = 3;
  constexpr double patience = 20;
  const HostTime::time_point start = HostTime::now();
  for (int round = 0; round < rounds.value_or(usual); ++round) {
    if (!rounds && round >= fewest && secondsSince(start) > patience)
      return;
    for (std::size_t i = 0; i < turns.size(); ++i)
      turns[round % 2 == 0 ? i : turns.size() - 1 - i]();
  }
}

void alternate(const std::vector<Timer *> &timers, std::optional<int> rounds) {
  std::vector<std::function<void()>> turns;
  turns.reserve(timers.size());
  for (Timer *timer : timers)
    turns.emplace_back([timer] { timer->sample(); });
  alternate(turns, rounds);
}

} // namespace f8c::cli
