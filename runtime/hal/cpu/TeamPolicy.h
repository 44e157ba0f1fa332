#pragma once

#include <chrono>
#include <cstdint>

namespace f8c::runtime::cpu {

/// Decides whether a thread shares a loop with its OpenMP team, or runs it alone.
///
/// OpenMP's threads spin at a barrier. When other processes want the same cores, a preempted thread
/// holds up the rest for a time slice, which is far longer than a small loop takes. The wait policy
/// belongs to the host program, so f8c measures the time that the team saves, and backs off to one
/// thread for a while when the team loses time. A loop's result must be bit-identical either way.
class TeamPolicy {
public:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  /// A loop over more elements than this outlasts a time slice, and always gets the team.
  static constexpr std::int64_t largestSolo = 1 << 24;

  /// Returns the calling thread's policy. Each thread has its own OpenMP team.
  static TeamPolicy &ofThread();

  bool usesTeam(std::int64_t elements, Clock::time_point now) const {
    return elements > largestSolo || now >= soloUntil;
  }
  /// Notes that the team has just run a loop, and how much sooner than one thread it finished.
  void record(std::int64_t elements, Seconds saved, Clock::time_point now);

private:
  /// Saved time is credited up to this limit and offsets later losses, so that a rare delay causes
  /// no backoff.
  static constexpr Seconds maxCredit{0.008};
  static constexpr int firstBackoff = 2, maxBackoff = 32;

  Seconds credit = maxCredit;
  /// After a loss, the thread works alone for this multiple of the lost time. The factor doubles
  /// while losses continue.
  int backoff = firstBackoff;
  Clock::time_point soloUntil;
};

} // namespace f8c::runtime::cpu
