#pragma once

#include "compiler/driver/Compile.h"
#include "lib/plan/StepReport.h"

namespace f8c::compiler {

struct Explanation {
  /// The name of the model's function, and of the target.
  std::string function, target;
  /// The plan that would be compiled, with notes on its steps.
  Plan plan;
  Dims dims;
  /// The work of a steady training step with every gradient and no recomputation, in order.
  std::vector<StepReport> steps = {};
};

/// Plans a model, and generates no code. No device is needed.
Explanation explain(const ModelText &model, const std::string &target,
                    const CompileOptions &options, std::int64_t tokens);

} // namespace f8c::compiler
