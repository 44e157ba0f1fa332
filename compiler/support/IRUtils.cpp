#include "compiler/support/IRUtils.h"

#include "dialects/Step/Step.h"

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

void eraseUnused(func::FuncOp function) {
  if (step::BackwardOp backward = step::getBackward(function))
    eraseUnused(*backward.getBody());
  eraseUnused(function.front());
}

} // namespace f8c::compiler
