#pragma once

/// Autotuning, by timing on a device. Winners are cached, and are bit-identical to the defaults.

#include "compiler/driver/Compile.h"
#include "f8c/Memory.h"
#include "runtime/hal/Trace.h"

namespace f8c::cli {

/// One run of the work that a module is being tuned for.
using Workload = std::function<void()>;

/// Compiles with the tiling that is fastest for each kernel in the workload that `prepare` makes.
/// `size` distinguishes that workload from others of the same module, in the cache key.
Module tuneTiles(const Device &device, const ModelText &model, const CompileOptions &options,
                 const std::string &size, const std::function<Workload(const Module &)> &prepare);

/// Returns the fastest algorithm whose result is bit-identical to the default's on random operands.
GemmAlgorithm tuneGemm(const Device &device, const GemmShape &shape);

/// Compiles a model. With `autotune`, tunes the tiles and the GEMMs of its training step.
Module compileStep(const Device &device, const ModelText &model, const CompileOptions &options,
                   std::int64_t tokens, const MemoryOptions &memory, bool autotune);

} // namespace f8c::cli
