#pragma once

#include <string>
#include <vector>

namespace mlir {
class Location;
} // namespace mlir

namespace f8c::compiler {

/// An op as the user wrote it in the model.
struct SourceOp {
  std::string name;
  unsigned line;
};

/// Returns the model's ops that a location stands for, producers first. `f8-flatten` puts each op's
/// name into its location, and fusion merges locations.
std::vector<SourceOp> sourceOpsAt(mlir::Location loc);

} // namespace f8c::compiler
