#pragma once

#include "lib/plan/Step.h"

#include <vector>

namespace mlir {
class Location;
} // namespace mlir

namespace f8c::compiler {

/// Returns the model's ops that a location stands for, each after those that it uses.
std::vector<SourceOp> sourceOpsAt(mlir::Location loc);

} // namespace f8c::compiler
