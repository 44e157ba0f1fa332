#pragma once

#include <chrono>
#include <cstdint>

namespace f8c::runtime::cpu {

/// Decides whether a thread shares a loop with its OpenMP team, or runs it alone.
///
/// OpenMP's threads spin at a barrier. When other processes want the same cores, a thread that is
/// not running holds up the rest for a time slice, which is far longer than a small loop takes. The
/// wait policy belongs to the host program, so f8c measures what the team saves, and does without
/// it for a while when that turns into a loss. A loop must give the same bits either way.
class TeamPolicy {
public:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  /// A loop over more elements than this outlasts a time slice, and always gets the team.
  static constexpr std::int64_t largestSolo = 1 << 24;

  /// The calling thread's, since each has a team of its own.
  static TeamPolicy &ofThread();

  bool usesTeam(std::int64_t elements, Clock::time_point now) const {
    return elements > largestSolo || now >= soloUntil;
  }
  /// Notes that the team has just run a loop, and how much sooner than one thread it finished.
  void record(std::int64_t elements, Seconds saved, Clock::time_point now);

private:
  /// Savings up to this much pay for later losses, so that a rare delay changes nothing.
  static constexpr Seconds maxCredit{0.008};
  static constexpr int firstBackoff = 2, maxBackoff = 32;

  Seconds credit = maxCredit;
  /// The thread works alone for this many times a loss. It doubles while losses go on.
  int backoff = firstBackoff;
  Clock::time_point soloUntil;
};

} // namespace f8c::runtime::cpu
