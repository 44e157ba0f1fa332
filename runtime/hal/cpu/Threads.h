#pragma once

#include "runtime/hal/cpu/TeamPolicy.h"

#include <omp.h>

#include <algorithm>
#include <cstdint>

namespace f8c::runtime::cpu {

/// The fewest elements that keep a thread busy for longer than it takes to wake it.
constexpr std::int64_t elementsPerThread = 1 << 14;

/// Calls `work(worker, workers)` on OpenMP's threads, which oneDNN also uses. There are at most
/// `pieces` workers, and at most one for each `elementsPerThread` of `elements`. The number of
/// workers also depends on the machine's load, so it must not change any result.
template <typename Work>
void inParallel(std::int64_t pieces, std::int64_t elements, const Work &work) {
  using Clock = TeamPolicy::Clock;
  const std::int64_t wanted = std::min(pieces, elements / elementsPerThread);
  if (wanted <= 1)
    return work(0, 1);
  TeamPolicy &policy = TeamPolicy::ofThread();
  const Clock::time_point start = Clock::now();
  if (!policy.usesTeam(elements, start))
    return work(0, 1);
  Clock::rep busy = 0;
  // The team keeps its full size, because resizing it costs more than idle threads do.
#pragma omp parallel reduction(+ : busy)
  {
    const std::int64_t workers = std::min<std::int64_t>(wanted, omp_get_num_threads());
    if (omp_get_thread_num() < workers) {
      const Clock::time_point arrival = Clock::now();
      work(omp_get_thread_num(), workers);
      busy += (Clock::now() - arrival).count();
    }
  }
  const Clock::time_point end = Clock::now();
  policy.record(elements, Clock::duration(busy) - (end - start), end);
}

/// Calls `work(row, column, count)` for runs of at most `maxRun` elements that cover a matrix.
template <typename Work>
void forEachRun(std::int64_t rows, std::int64_t columns, std::int64_t maxRun, const Work &work) {
  const std::int64_t perRow = (columns + maxRun - 1) / maxRun, runs = rows * perRow;
  inParallel(runs, rows * columns, [&](std::int64_t worker, std::int64_t workers) {
    const std::int64_t first = runs * worker / workers, last = runs * (worker + 1) / workers;
    if (first == last)
      return;
    std::int64_t row = first / perRow, column = first % perRow * maxRun;
    for (std::int64_t run = first; run < last; ++run) {
      work(row, column, std::min(maxRun, columns - column));
      if (column += maxRun; column >= columns)
        ++row, column = 0;
    }
  });
}

} // namespace f8c::runtime::cpu
