#include "runtime/hal/cpu/TeamPolicy.h"

#include <algorithm>

namespace f8c::runtime::cpu {

TeamPolicy &TeamPolicy::ofThread() {
  thread_local TeamPolicy policy;
  return policy;
}

void TeamPolicy::record(std::int64_t elements, Seconds saved, Clock::time_point now) {
  if (elements > largestSolo)
    return;
  credit = std::min(credit + saved, maxCredit);
  if (credit == maxCredit)
    backoff = firstBackoff;
  if (credit >= Seconds::zero())
    return;
  // The pause is capped at a second, in case the process was suspended in the middle of a loop.
  const Seconds pause = std::min(-credit * backoff, Seconds(1));
  soloUntil = now + std::chrono::duration_cast<Clock::duration>(pause);
  backoff = std::min(2 * backoff, maxBackoff);
  credit = Seconds::zero();
}

} // namespace f8c::runtime::cpu
