#pragma once

/// A plan's steps as text and figures, for `f8c explain` and `listSteps`.

#include "lib/plan/Cost.h"
#include "lib/plan/GemmRoute.h"

namespace f8c {

/// One kernel launch, GEMM or collective.
struct StepReport : StepNotes {
  /// As `Step::phaseName` gives it.
  std::string_view phase;
  /// "kernel", "gemm" or "collective".
  std::string_view kind;
  std::string name;
  /// As `Cost` counts them.
  std::int64_t bytes, flops;
  /// For a GEMM, what applies its scales.
  ScaleMode scaleMode = ScaleMode::None;
  /// For a collective, the bytes that each rank sends in a ring.
  std::int64_t sentBytes = 0;
  /// How often it runs: once for each group of a grouped GEMM, or for each chunk of a loop. `bytes`
  /// and `flops` are of all runs.
  std::int64_t calls = 1;
  /// In a loop, the rows of each of those chunks. A short last chunk has a report of its own.
  std::optional<std::int64_t> chunkRows = {};
};

/// Lists the work of steps as a device would get it from packed tensors, with each GEMM replaced
/// by the steps of its route. Fills are left out, since they launch no kernel.
struct StepLister {
  void add(const Plan &plan, const Step &step, const Dims &dims, std::string_view phase,
           const WriteMask &mask = {});
  /// Adds all steps of a plan, in `phase` or by default in their own.
  void addAll(const Plan &plan, const Dims &dims = {}, std::string_view phase = {});

  GemmRules rules;
  std::vector<StepReport> steps = {};

  /// Adds one run of a step that is listed.
  void addRun(const Plan &plan, const Step &step, const Dims &dims, std::string_view phase,
              const WriteMask &mask);
};

/// Returns a plan as text: each step on a line, after the buffers that it is the first to use.
std::string toString(const Plan &plan, const Dims &dims);

} // namespace f8c
