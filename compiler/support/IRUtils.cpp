#include "compiler/support/IRUtils.h"

#include "dialects/F8/F8.h"

using namespace mlir;

namespace f8c::compiler {

StringAttr argumentName(func::FuncOp function, unsigned index) {
  auto name = function.getArgAttrOfType<StringAttr>(index, f8::nameAttr);
  return name ? name : StringAttr::get(function.getContext(), "arg" + Twine(index));
}

StringAttr resultName(func::FuncOp function, unsigned index) {
  auto name = function.getResultAttrOfType<StringAttr>(index, f8::nameAttr);
  return name ? name : StringAttr::get(function.getContext(), "result" + Twine(index));
}

void eraseUnused(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isOpTriviallyDead(&op))
      op.erase();
}

} // namespace f8c::compiler
