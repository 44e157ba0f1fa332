#pragma once

#include "dialects/Kernel/Kernel.h"

namespace f8c::kernel {

/// A shuffled load as vector accesses. The kernel's columns are cut into *granules*. Each granule
/// loads `span` adjacent elements from an offset that is a multiple of `span`, and all granules
/// pick their columns from those by one pattern.
///
/// With granules of 4, for example:
///
///   columns             pattern    span  offsets
///   4 5 6 7 0 1 2 3     0 1 2 3    4     4 0       swaps two halves
///   1 0 3 2 5 4 7 6     1 0 3 2    4     0 4       swaps within pairs
///   0 0 1 1 2 2 3 3     0 0 1 1    2     0 2       repeats each element
struct Granules {
  /// Finds the largest granules of at most `lanes` columns, which is a power of two. Granules of
  /// one column always work.
  Granules(LoadOp load, int64_t lanes);

  int64_t size() const { return std::ssize(pattern); }

  llvm::SmallVector<int64_t> pattern;
  int64_t span = 1;
  /// Granule g loads from `g / n * stride + offsets[g % n]`, where n is the number of offsets.
  llvm::SmallVector<int64_t> offsets;
  int64_t stride = 0;
};

} // namespace f8c::kernel
