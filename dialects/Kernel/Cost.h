#pragma once

/// What a kernel costs, whatever the target.

#include "dialects/Kernel/Kernel.h"

namespace f8c::kernel {

/// Returns the fraction of a ref's columns that its kernel accesses, times the number of times that
/// a gather reads each row. `columns` is the kernel's width.
double coverageOf(mlir::Value ref, int64_t columns);

/// Returns the FLOPs for one row. An op that several sweeps recompute counts in each of them.
int64_t flopsPerRow(FuncOp kernel);

} // namespace f8c::kernel
