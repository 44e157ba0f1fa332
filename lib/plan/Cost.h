#pragma once

/// What the steps of a plan cost, from the figures that the compiler put in it.

#include "lib/plan/Plan.h"

namespace f8c {

struct Effort {
  Effort &operator+=(const Effort &other) {
    bytes += other.bytes;
    flops += other.flops;
    return *this;
  }

  /// Each buffer that is read or written counts once; of one that is split, only the slices taken.
  double bytes = 0;
  double flops = 0;
};

/// One of the independent kernels of a launch, or all of any other step.
struct StepPart {
  /// Ranges of the step's writes and of its reads.
  std::uint32_t firstWrite, endWrite, firstRead, endRead;
  /// Null unless the step is a launch.
  const format::PartT *figures;
};

std::vector<StepPart> partsOf(const format::StepT &step);

/// What a part costs however few of its writes are on: all of its reads and its arithmetic. A
/// launch that mostly exits at once costs nothing, here and below.
Effort fixedEffortOf(const format::TargetT &target, const format::StepT &step, const StepPart &part,
                     const Dims &dims);
/// What the write at `position` adds to that.
double bytesWritten(const format::TargetT &target, const format::StepT &step,
                    std::uint32_t position, const Dims &dims);
/// With every write on.
Effort effortOf(const format::TargetT &target, const format::StepT &step, const Dims &dims);

/// How much a kind of device does in the time that it takes to move one byte. These are rough, and
/// only rank schedules.
struct Rates {
  double kernelFlops, wideGemmFlops, float8GemmFlops, launches;
};

Rates ratesOf(std::string_view target);

} // namespace f8c
