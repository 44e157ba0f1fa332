#include "dialects/Kernel/Sweeps.h"

using namespace mlir;

namespace f8c::kernel {
namespace {

/// Returns the backward slice of `roots`, which ends at ops of the kinds `Ends`, in the order of
/// `block`.
template <typename... Ends>
SmallVector<Operation *> sliceOf(Block &block, DenseSet<Operation *> roots) {
  SmallVector<Operation *> ops;
  for (Operation &op : llvm::reverse(block)) {
    if (!roots.contains(&op))
      continue;
    ops.push_back(&op);
    if (!isa<Ends...>(op))
      for (Value operand : op.getOperands())
        roots.insert(operand.getDefiningOp());
  }
  std::ranges::reverse(ops);
  return ops;
}

} // namespace

SmallVector<Sweep> sweepsOf(FuncOp kernel) {
  Block &block = *kernel.getElements().getBody();
  SmallVector<Sweep> sweeps;
  DenseSet<Operation *> effects;
  // The first sweep in which each value is known.
  DenseMap<Value, size_t> earliest;
  for (Operation &op : block) {
    size_t index = 0;
    for (Value operand : op.getOperands())
      index = std::max(index, earliest.lookup(operand));
    if (auto sum = dyn_cast<RowReduceOp>(op)) {
      sweeps.resize(std::max(sweeps.size(), index + 1));
      sweeps[index++].sums.push_back(sum);
    }
    if (op.getNumResults() == 0)
      effects.insert(&op);
    else
      earliest[op.getResult(0)] = index;
  }
  for (Sweep &sweep : sweeps) {
    DenseSet<Operation *> addends;
    for (RowReduceOp sum : sweep.sums)
      addends.insert(sum.getValue().getDefiningOp());
    sweep.ops = sliceOf<RowReduceOp>(block, std::move(addends));
  }
  sweeps.push_back({sliceOf<RowReduceOp>(block, std::move(effects)), {}});
  return sweeps;
}

DenseSet<Operation *> findRowUniform(FuncOp kernel) {
  Block *block = kernel.getElements().getBody();
  DenseSet<Operation *> uniform;
  auto isUniform = [&](Value value) {
    return value.getParentBlock() != block || uniform.contains(value.getDefiningOp());
  };
  for (Operation &op : *block) {
    auto load = dyn_cast<LoadOp>(op);
    const bool isArithmetic = op.getDialect() != kernel->getDialect();
    if (isa<RowReduceOp, StoreRowOp>(op) || (load && load.getOneColumn()) ||
        (isArithmetic && llvm::all_of(op.getOperands(), isUniform)))
      uniform.insert(&op);
  }
  return uniform;
}

DenseSet<Operation *> findSegmentUniform(FuncOp kernel, int64_t columns) {
  Block *block = kernel.getElements().getBody();
  const DenseSet<Operation *> rowUniform = findRowUniform(kernel);
  DenseSet<Operation *> uniform;
  auto isUniform = [&](Value value) {
    Operation *op = value.getDefiningOp();
    return value.getParentBlock() != block || rowUniform.contains(op) || uniform.contains(op);
  };
  for (Operation &op : *block) {
    auto sum = dyn_cast<SegmentSumOp>(op);
    const bool isArithmetic = op.getDialect() != kernel->getDialect() && !rowUniform.contains(&op);
    if (sum ? sum.getSizeAttr().getInt() >= columns
            : isArithmetic && llvm::all_of(op.getOperands(), isUniform))
      uniform.insert(&op);
  }
  return uniform;
}

SmallVector<Operation *> termsOf(SegmentSumOp sum) {
  return sliceOf<RowReduceOp, SegmentSumOp>(*sum->getBlock(), {sum.getValue().getDefiningOp()});
}

} // namespace f8c::kernel
