#include "compiler/codegen/cuda/RowValues.h"

using namespace mlir;

namespace f8c::compiler::cuda {

RowValues::RowValues(const kernel::Sweep &sweep, const DenseSet<Operation *> &rowUniform) {
  DenseSet<Value> byRow;
  auto differsByRow = [&](Value value) { return byRow.contains(value); };
  auto readInLoop = [&](ValueRange values) {
    fetched.insert_range(llvm::make_filter_range(values, differsByRow));
  };
  for (Operation *op : sweep.ops) {
    auto cast = dyn_cast<kernel::BlockCastOp>(op);
    if (cast && cast.getRowAmax() && rowUniform.contains(cast.getRowAmax().getDefiningOp())) {
      beforeLoop.push_back(cast);
      inLoop.push_back(cast);
      byRow.insert(cast.getScale());
      readInLoop({cast.getValue(), cast.getScale()});
    } else if (rowUniform.contains(op) ||
               (isa<kernel::StoreScalesOp>(op) && differsByRow(op->getOperand(0)))) {
      beforeLoop.push_back(op);
      if (isa<kernel::RowReduceOp, kernel::LoadOp>(op) ||
          llvm::any_of(op->getOperands(), differsByRow))
        byRow.insert_range(op->getResults());
    } else {
      inLoop.push_back(op);
      readInLoop(op->getOperands());
    }
  }
  for (kernel::RowReduceOp sum : sweep.sums)
    readInLoop(sum.getValue());
}

} // namespace f8c::compiler::cuda
