#pragma once

/// What a kernel costs, whatever the target.

#include "dialects/Kernel/Kernel.h"

namespace f8c::kernel {

/// The share of a ref's columns that a kernel of that many `columns` accesses.
double coverageOf(mlir::Value ref, int64_t columns);

/// Each sweep counts what it computes. A conversion, comparison or choice is no FLOP, and an
/// exponential or logarithm is one.
int64_t flopsPerRow(FuncOp kernel);

} // namespace f8c::kernel
