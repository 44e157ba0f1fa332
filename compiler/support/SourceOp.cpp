#include "compiler/support/SourceOp.h"

#include "dialects/Mlir.h"

using namespace mlir;

namespace f8c::compiler {

std::vector<SourceOp> sourceOpsAt(Location loc) {
  SetVector<Location> named;
  loc->walk([&](Location part) {
    if (!isa<NameLoc>(part))
      return WalkResult::advance();
    named.insert(part);
    return WalkResult::skip();
  });
  std::vector<SourceOp> ops;
  for (Location op : named) {
    auto place = op->findInstanceOf<FileLineColLoc>();
    ops.push_back({cast<NameLoc>(op).getName().str(), place ? place.getLine() : 0});
  }
  return ops;
}

} // namespace f8c::compiler
