#include "compiler/fusion/FusionGroup.h"

#include "dialects/Step/Groups.h"

using namespace mlir;

namespace f8c::compiler {

Value FusionRoot::source() const {
  return piece ? whole().getDefiningOp()->getOperand(*piece) : whole();
}

BackwardSlice findBackwardSlice(ArrayRef<FusionRoot> roots, function_ref<bool(Value)> isLoaded) {
  BackwardSlice slice;
  DenseSet<Value> seen;
  // An iterative post-order walk, since models may be too deep for recursion. Each entry is a
  // value, and whether its inputs have been visited.
  SmallVector<std::pair<Value, bool>> pending;
  for (const FusionRoot &root : llvm::reverse(roots)) {
    if (Value input = root.fusible().getRowInput())
      pending.emplace_back(input, false);
    pending.emplace_back(step::isRecomputable(root.op) ? root.op->getResult(0) : root.source(),
                         false);
  }
  while (!pending.empty()) {
    const auto [value, inputsDone] = pending.pop_back_val();
    Operation *op = value.getDefiningOp();
    if (inputsDone) {
      slice.ops.push_back(op);
    } else if (!seen.insert(value).second) {
      continue;
    } else if (!step::isRecomputable(op) || isLoaded(value)) {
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
  return roots.front().op->hasTrait<step::RuntimeCall>() ? roots.front().op : nullptr;
}

BackwardSlice FusionGroup::backwardSlice() const {
  return findBackwardSlice(roots, [&](Value value) { return loaded.contains(value); });
}

std::optional<Value> FusionGroup::rowGroups() const {
  for (const FusionRoot &root : roots)
    if (!root.fusible().isRowwise())
      return step::groupsOf(root.op);
  return std::nullopt;
}

int64_t FusionGroup::bytesOf(Value value) const {
  auto shuffle = value.getDefiningOp<step::ShuffleOp>();
  if (!step::haveSameSize(value, domain()) || value.getDefiningOp<step::RepeatOp>() ||
      (shuffle && step::widthOf(shuffle.getInput()) < step::widthOf(value)))
    return 0;
  return getElementTypeOrSelf(value).getIntOrFloatBitWidth() / 8;
}

int64_t paddingOf(Value matrix, const TargetTraits &target) {
  if (!f8::isFloat8(getElementTypeOrSelf(matrix)) || isa<BlockArgument>(matrix) ||
      llvm::any_of(matrix.getUsers(), llvm::IsaPred<func::ReturnOp>))
    return 1;
  auto takesBlocks = [](Operation *user) {
    auto gemm = dyn_cast<step::GemmOp>(user);
    return gemm && gemm.getScalesAttr() &&
           cast<step::ScalesAttr>(gemm.getScalesAttr()[0]).getDepth() != 0;
  };
  auto cast = matrix.getDefiningOp<step::BlockCastOp>();
  return (cast && !cast.getAmaxes()) || llvm::any_of(matrix.getUsers(), takesBlocks)
             ? target.blockPadding
             : target.padding;
}

bool mustBeStored(Operation *op) { return llvm::any_of(op->getUsers(), step::readsMemory); }

} // namespace f8c::compiler
