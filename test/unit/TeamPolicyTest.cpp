/// When a thread does without its OpenMP team, on a scripted clock.

#include "runtime/hal/cpu/Threads.h"

#include <gtest/gtest.h>

#include <atomic>
#include <climits>
#include <thread>

namespace f8c::test {
namespace {

using namespace std::chrono_literals;
using runtime::cpu::TeamPolicy;

/// Loops that take 200 us on one thread, and half of that on a team that is not held up.
class SmallLoops : public testing::Test {
protected:
  static constexpr std::int64_t elements = 1 << 18;

  /// Returns their time over that of one thread. The team's every `period`th loop loses 5 ms.
  double run(int loops, int period) {
    const TeamPolicy::Clock::time_point start = now;
    for (int loop = 0, shared = 0; loop < loops; ++loop) {
      if (!policy.usesTeam(elements, now)) {
        now += 200us;
        continue;
      }
      const auto taken = ++shared % period == 0 ? 5100us : 100us;
      policy.record(elements, 200us - taken, now += taken);
    }
    return TeamPolicy::Seconds(now - start) / (loops * 200us);
  }

  TeamPolicy policy;
  TeamPolicy::Clock::time_point now;
};

TEST_F(SmallLoops, KeepTheTeamThroughRareDelays) { EXPECT_DOUBLE_EQ(run(10'000, 500), 0.55); }

TEST_F(SmallLoops, TakeLittleLongerThanAloneOnABusyMachine) {
  for (const int period : {1, 3, 20})
    EXPECT_LT(run(10'000, period), 1.1) << period;
}

TEST_F(SmallLoops, GetTheTeamBackOnceTheMachineIsIdle) {
  run(10'000, 1);
  EXPECT_LT(run(10'000, INT_MAX), 0.55);
}

TEST_F(SmallLoops, DoNotKeepALargeLoopFromTheTeam) {
  policy.record(elements, -1h, now);
  EXPECT_FALSE(policy.usesTeam(elements, now));
  EXPECT_TRUE(policy.usesTeam(TeamPolicy::largestSolo + 1, now));
  EXPECT_TRUE(policy.usesTeam(elements, now + 1s));
}

TEST_F(SmallLoops, RunOnTheThreadsThatThePolicyAllows) {
  std::jthread([] {
    omp_set_num_threads(3);
    auto countWorkers = [] {
      std::atomic<int> count = 0;
      runtime::cpu::inParallel(8, elements, [&](std::int64_t, std::int64_t) { ++count; });
      return count.load();
    };
    EXPECT_EQ(countWorkers(), 3);
    TeamPolicy::ofThread().record(elements, -1h, TeamPolicy::Clock::now() + 1h);
    EXPECT_EQ(countWorkers(), 1);
  }).join();
}

} // namespace
} // namespace f8c::test
