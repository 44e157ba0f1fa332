#pragma once

/// What a training step does, for `f8c explain`. No code is generated, and no device is needed.

#include "compiler/driver/Compile.h"
#include "compiler/support/SourceOp.h"
#include "lib/target/GemmRoute.h"

namespace f8c::compiler {

struct StepReport {
  /// "forward", "recompute", "backward" or "update"; "kernel", "gemm" or "collective".
  std::string_view phase, kind;
  std::string name;
  /// Each buffer that it reads or writes counts once; of one that is split, only the slices that it
  /// takes. Both are zero if it mostly exits at once.
  std::int64_t bytes = 0, flops = 0;
  /// The model's ops that it computes, casts for, or takes a gradient of.
  std::vector<SourceOp> ops = {};
  /// Why a kernel ends where it does.
  std::vector<std::string> ends = {};
  /// How a GEMM applies its scales, with a cuBLASLt that has all modes.
  ScaleMode scaleMode = ScaleMode::None;
  /// The step of the plan that it is, or is a pass of. The update has none.
  std::optional<std::size_t> step = {};
  /// Of a collective: what each rank sends in a ring, and why a weight does not go in float8.
  std::int64_t sentBytes = 0;
  std::string whyWide = {};
};

struct Explanation {
  std::string function;
  /// Without its code.
  std::unique_ptr<format::TargetT> target;
  Dims dims;
  /// Those of a steady step with every gradient and no recomputation, in order.
  std::vector<StepReport> steps = {};
};

Explanation explain(const ModelText &model, const std::string &target,
                    const CompileOptions &options, std::int64_t tokens);

} // namespace f8c::compiler
