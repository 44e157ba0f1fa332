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

/// The model's ops that a location stands for, each after those that it uses.
std::vector<SourceOp> sourceOpsAt(mlir::Location loc);

} // namespace f8c::compiler
