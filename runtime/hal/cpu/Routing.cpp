#include "runtime/hal/cpu/Routing.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace f8c::runtime::cpu {
namespace {

void tell(EndsReport *report, const RoutingFault &fault, const int *ends, std::int64_t count) {
  if (!report)
    return;
  report->fault = fault;
  std::copy_n(ends, count, std::begin(report->ends));
}

} // namespace

void checkEnds(const CheckEndsJob &job) {
  RoutingFault fault{.position = -1, .value = 0};
  for (std::int64_t index = job.from.count; index-- > 0;)
    if (job.isFaulty(index))
      fault = {.position = index, .value = job.from.at(index)};
  for (std::int64_t index = 0; index < job.from.count; ++index)
    job.to[index] = fault.position < 0 ? static_cast<int>(job.from.at(index)) : 0;
  tell(job.report, fault, job.to, job.from.count);
}

// A counting sort.
void route(const RouteJob &job) {
  RoutingFault fault{.position = -1, .value = 0};
  std::array<int, maxEnds + 1> next{};
  for (std::int64_t position = job.choices.count; position-- > 0;) {
    const std::int64_t choice = job.choices.at(position);
    if (job.isFaulty(choice))
      fault = {.position = position, .value = choice};
    ++next[job.groupOf(choice)];
  }
  std::exclusive_scan(next.begin(), next.begin() + job.experts + 1, next.begin(), 0);
  if (job.ends)
    std::copy_n(next.begin() + 1, job.experts, job.ends);
  tell(job.report, fault, &next[1], job.experts);

  for (int position = 0; position < job.choices.count; ++position) {
    const int row = next[job.groupOf(job.choices.at(position))]++;
    if (job.sources)
      job.sources[row] = position;
    if (job.places)
      job.places[position] = row;
  }
}

} // namespace f8c::runtime::cpu
