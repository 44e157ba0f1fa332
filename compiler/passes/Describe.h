#pragma once

/// What people are told about a kernel.

#include "compiler/driver/Explain.h"
#include "compiler/passes/TaskGroup.h"

namespace f8c {

/// Such as `silu_mulf_amax_cast`.
std::string nameOf(const TaskGroup &group);
/// Those of all that it computes, fused.
mlir::Location locationOf(const TaskGroup &group);
/// The model's ops that a location stands for, each after those that it uses.
std::vector<SourceOp> sourceOpsAt(mlir::Location loc);
/// Why what it writes has to reach memory. None for a GEMM.
llvm::SmallVector<llvm::StringRef> whyItEnds(const TaskGroup &group);

} // namespace f8c
