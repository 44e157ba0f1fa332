#pragma once

/// Tuning by timing on a device. Winners are cached, and give the same bits as the defaults.

#include "compiler/driver/Compile.h"
#include "f8c/Memory.h"
#include "runtime/hal/Trace.h"

namespace f8c::cli {

/// Runs once what a module is being tuned for.
using Workload = std::function<void()>;

/// Compiles with the tiling that is fastest for each kernel in the workload that `prepare` makes.
/// `size` tells that workload from others of the same module.
Module tuneTiles(const Device &device, const ModelText &model, const CompileOptions &options,
                 const std::string &size, const std::function<Workload(const Module &)> &prepare);

/// The fastest algorithm that gives the first one's bits on random operands.
GemmAlgorithm tuneGemm(const Device &device, const GemmShape &shape);

/// With `autotune`, does both for a training step.
Module compileStep(const Device &device, const ModelText &model, const CompileOptions &options,
                   std::int64_t tokens, const MemoryOptions &memory, bool autotune);

} // namespace f8c::cli
