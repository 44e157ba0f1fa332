#include "dialects/Kernel/Kernel.h"

#include "dialects/Kernel/KernelDialect.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "dialects/Kernel/KernelTypes.cpp.inc"

#define GET_OP_CLASSES
#include "dialects/Kernel/KernelOps.cpp.inc"

using namespace mlir;

namespace f8c::kernel {

void KernelDialect::initialize() {
  addTypes<RefType>();
  addOperations<
#define GET_OP_LIST
#include "dialects/Kernel/KernelOps.cpp.inc"
      >();
}

LogicalResult FuncOp::verifyRegions() {
  for (Type type : getBody()->getArgumentTypes())
    if (!isa<RefType>(type))
      return emitOpError() << "expected every argument to be a ref, but got " << type;
  if (getBody()->empty() || !isa<ElementsOp>(getBody()->back()))
    return emitOpError("expected its block to end with 'kernel.elements'");
  return success();
}

ElementsOp FuncOp::getElements() { return cast<ElementsOp>(getBody()->back()); }

bool FuncOp::takesAllRows() {
  return llvm::any_of(getElements().getOps<ColumnSumOp>(),
                      [](ColumnSumOp sum) { return sum.getAll(); });
}

unsigned positionOf(Value ref) { return cast<BlockArgument>(ref).getArgNumber(); }

bool isReadOnly(Value ref) { return llvm::all_of(ref.getUsers(), llvm::IsaPred<ReadOp, LoadOp>); }

SmallVector<int64_t> sourcesOf(Value ref) {
  SetVector<Operation *> slice(ref.user_begin(), ref.user_end());
  SmallVector<int64_t> positions;
  for (size_t next = 0; next < slice.size(); ++next)
    for (Value operand : slice[next]->getOperands())
      if (Operation *producer = operand.getDefiningOp())
        slice.insert(producer);
      else if (operand != ref)
        positions.push_back(positionOf(operand));
  llvm::sort(positions);
  return positions;
}

} // namespace f8c::kernel
