#include "compiler/passes/TaskGroup.h"

using namespace mlir;

namespace f8c {

Value Task::whole() const {
  return isa<step::MapOp, step::ConcatOp>(op) ? op->getResult(0) : op->getOperand(0);
}

Value Task::source() const { return piece ? whole().getDefiningOp()->getOperand(*piece) : whole(); }

Value Task::rowAmaxes() const {
  auto cast = dyn_cast<step::BlockCastOp>(op);
  return cast && !cast.getTransposed() ? cast.getAmaxes() : nullptr;
}

Cone findCone(ArrayRef<Task> tasks, function_ref<bool(Value)> isLoaded) {
  Cone cone;
  DenseSet<Value> seen;
  // A value, and whether its inputs are done. Models may be too deep for recursion.
  SmallVector<std::pair<Value, bool>> pending;
  for (const Task &task : llvm::reverse(tasks)) {
    if (Value amaxes = task.rowAmaxes())
      pending.emplace_back(amaxes, false);
    pending.emplace_back(isa<step::RowReduceOp>(task.op) ? task.op->getResult(0) : task.source(),
                         false);
  }
  while (!pending.empty()) {
    const auto [value, inputsDone] = pending.pop_back_val();
    Operation *op = value.getDefiningOp();
    if (inputsDone) {
      cone.ops.push_back(op);
    } else if (!seen.insert(value).second) {
      continue;
    } else if (!isa_and_present<step::MapOp, step::RowReduceOp>(op) || isLoaded(value)) {
      cone.loads.push_back(value);
    } else {
      pending.emplace_back(value, true);
      for (Value input : llvm::reverse(op->getOperands()))
        pending.emplace_back(input, false);
    }
  }
  return cone;
}

Operation *TaskGroup::call() const {
  return isa<step::GemmOp, step::ProbeOp>(tasks.front().op) ? tasks.front().op : nullptr;
}

Cone TaskGroup::cone() const {
  return findCone(tasks, [&](Value value) { return loaded.contains(value); });
}

int64_t TaskGroup::bytesOf(Value value) const {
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

bool readsMemory(Operation *user) {
  return step::isView(user) ||
         isa<step::GemmOp, step::ProbeOp, step::YieldOp, func::ReturnOp>(user);
}

bool mustBeStored(Operation *op) { return llvm::any_of(op->getUsers(), readsMemory); }

} // namespace f8c
