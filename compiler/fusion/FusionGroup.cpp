#include "compiler/fusion/FusionGroup.h"

using namespace mlir;

namespace f8c::compiler {

Value FusionRoot::whole() const {
  return isa<step::MapOp, step::ConcatOp>(op) ? op->getResult(0) : op->getOperand(0);
}

Value FusionRoot::source() const {
  return piece ? whole().getDefiningOp()->getOperand(*piece) : whole();
}

Value FusionRoot::rowAmaxes() const {
  auto cast = dyn_cast<step::BlockCastOp>(op);
  return cast && !cast.getTransposed() ? cast.getAmaxes() : nullptr;
}

BackwardSlice findBackwardSlice(ArrayRef<FusionRoot> roots, function_ref<bool(Value)> isLoaded) {
  BackwardSlice slice;
  DenseSet<Value> seen;
  // A value, and whether its inputs are done. Models may be too deep for recursion.
  SmallVector<std::pair<Value, bool>> pending;
  for (const FusionRoot &root : llvm::reverse(roots)) {
    if (Value amaxes = root.rowAmaxes())
      pending.emplace_back(amaxes, false);
    pending.emplace_back(isa<step::RowReduceOp>(root.op) ? root.op->getResult(0) : root.source(),
                         false);
  }
  while (!pending.empty()) {
    const auto [value, inputsDone] = pending.pop_back_val();
    Operation *op = value.getDefiningOp();
    if (inputsDone) {
      slice.ops.push_back(op);
    } else if (!seen.insert(value).second) {
      continue;
    } else if (!isa_and_present<step::MapOp, step::RowReduceOp>(op) || isLoaded(value)) {
      slice.loads.push_back(value);
    } else {
      pending.emplace_back(value, true);
      for (Value input : llvm::reverse(op->getOperands()))
        pending.emplace_back(input, false);
    }
  }
  return slice;
}

Operation *FusionGroup::call() const {
  return isa<step::GemmOp, step::ProbeOp>(roots.front().op) ? roots.front().op : nullptr;
}

BackwardSlice FusionGroup::backwardSlice() const {
  return findBackwardSlice(roots, [&](Value value) { return loaded.contains(value); });
}

int64_t FusionGroup::bytesOf(Value value) const {
  if (!step::haveSameSize(value, domain()) || value.getDefiningOp<step::RepeatOp>())
    return 0;
  return getElementTypeOrSelf(value).getIntOrFloatBitWidth() / 8;
}

int64_t paddingOf(Value matrix, const TargetTraits &target) {
  if (!f8::isFloat8(getElementTypeOrSelf(matrix)) ||
      llvm::any_of(matrix.getUsers(), llvm::IsaPred<func::ReturnOp>))
    return 1;
  auto cast = matrix.getDefiningOp<step::BlockCastOp>();
  return cast && !cast.getAmaxes() ? target.blockPadding : target.padding;
}

bool mustBeStored(Operation *op) { return llvm::any_of(op->getUsers(), step::readsMemory); }

} // namespace f8c::compiler
