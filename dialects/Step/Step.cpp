#include "dialects/Step/Step.h"

#include "dialects/Step/Interfaces.cpp.inc"
#include "dialects/Step/StepDialect.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "dialects/Step/StepAttributes.cpp.inc"

#define GET_OP_CLASSES
#include "dialects/Step/StepOps.cpp.inc"

using namespace mlir;

namespace f8c::step {

void StepDialect::initialize() {
  addAttributes<ExtentAttr, OriginAttr, ScalesAttr>();
  addOperations<
#define GET_OP_LIST
#include "dialects/Step/StepOps.cpp.inc"
      >();
}

bool isView(Operation *op) { return op && op->hasTrait<View>(); }

bool isRecomputable(Operation *op) {
  auto fusible = dyn_cast_if_present<FusibleOpInterface>(op);
  return fusible && fusible.isRecomputable();
}

bool isTransient(Operation *op) {
  auto fusible = dyn_cast_if_present<FusibleOpInterface>(op);
  return fusible && fusible.isTransient();
}

bool readsMemory(Operation *user) {
  return isView(user) || user->hasTrait<RuntimeCall>() || user->hasTrait<OpTrait::IsTerminator>();
}

bool canReadView(Operation *user, Operation *view) {
  return !readsMemory(user) || (isView(user) && isa<ReshapeOp>(view)) ||
         (isa<RepeatOp>(user) && isa<RepeatOp, ShuffleOp>(view));
}

Value storageOf(Value value) {
  while (isView(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

bool isInBackward(Operation *op) { return op->getParentOfType<BackwardOp>() != nullptr; }

BackwardOp getBackward(func::FuncOp function) {
  return dyn_cast_or_null<BackwardOp>(function.front().getTerminator()->getPrevNode());
}

SmallVector<Operation *> opsOf(func::FuncOp function) {
  SmallVector<Operation *> ops = llvm::to_vector(llvm::make_pointer_range(function.front()));
  if (BackwardOp backward = getBackward(function))
    llvm::append_range(ops, llvm::make_pointer_range(*backward.getBody()));
  return ops;
}

} // namespace f8c::step
