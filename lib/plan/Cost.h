#pragma once

/// The bytes and FLOPs of a plan's steps. These are counts, not times.

#include "lib/plan/Plan.h"

namespace f8c {

struct Cost {
  Cost &operator+=(const Cost &other) {
    bytes += other.bytes;
    flops += other.flops;
    return *this;
  }

  /// Each buffer that is read or written counts once, by the share of it that is accessed. A row
  /// that is gathered several times counts each time.
  double bytes = 0;
  double flops = 0;
};

/// Returns what a part costs if any of its writes is on: all of its reads and its arithmetic. A
/// kernel that mostly exits at once costs nothing, in all three of these functions.
Cost fixedCostOf(const Plan &plan, const Step &step, const StepPart &part, const Dims &dims);
/// Returns the bytes that one read or write moves.
double bytesOf(const Plan &plan, const Step &step, const StepPart::Access &access,
               const Dims &dims);

/// For each write of a step, over all of its parts, whether it is on. If it is empty, all are.
using WriteMask = std::vector<bool>;

Cost costOf(const Plan &plan, const Step &step, const Dims &dims, const WriteMask &mask = {});

} // namespace f8c
