/// The verifiers of the views that follow from their attributes alone.

#include "dialects/Step/Step.h"
#include "dialects/Step/Verify.h"

using namespace mlir;

namespace f8c::step {
namespace {

/// Checks that `repeated` is `copies` times as high as `distinct`, once `parts` is divided out.
LogicalResult verifyRepeats(Operation *op, Value distinct, Value repeated, ExtentAttr copies,
                            uint64_t parts) {
  // A product of extents, as a factor and the sorted dimensions.
  auto multiply = [](ExtentAttr a, ExtentAttr b, uint64_t factor) {
    auto dims = llvm::to_vector_of<unsigned>(a.getDims());
    llvm::append_range(dims, b.getDims());
    llvm::sort(dims);
    return std::pair(factor * a.getFactor() * b.getFactor(), dims);
  };
  if (columnsOf(distinct.getType()) == columnsOf(repeated.getType()) &&
      multiply(rowsOf(distinct.getType()), copies, 1) ==
          multiply(rowsOf(repeated.getType()), getStaticExtent(op->getContext(), 1), parts))
    return success();
  return op->emitOpError() << "expected " << repeated.getType() << " to hold " << copies
                           << " copies of the rows of " << distinct.getType();
}

} // namespace

LogicalResult SliceOp::verify() {
  if (getOffsetAttr().getInt() > widthOf(getInput()) - widthOf(*this))
    return emitOpError() << "expected a slice within " << widthOf(getInput())
                         << " columns, but got " << widthOf(*this) << " from " << getOffset();
  return verifySize(*this, "the result", getResult(), rowsOf(getInput().getType()),
                    columnsOf(getType()));
}

LogicalResult ReshapeOp::verify() {
  auto elementsOf = [](Value matrix) {
    return multiply(rowsOf(matrix.getType()), widthOf(matrix));
  };
  if (elementsOf(getInput()) == elementsOf(getResult()) && rowsOf(getType()).getDivisor() == 1)
    return success();
  return emitOpError() << "expected a result with the elements of " << getInput().getType()
                       << ", but got " << getType();
}

LogicalResult ShuffleOp::verify() {
  return success(succeeded(verifyShuffle(*this, getColumns(), getStrideAttr().getInt(),
                                         widthOf(getResult()), widthOf(getInput()))) &&
                 succeeded(verifySize(*this, "the result", getResult(),
                                      rowsOf(getInput().getType()), columnsOf(getType()))));
}

LogicalResult ToFloatOp::verify() {
  const ExtentAttr rows = rowsOf(getType()), one = getStaticExtent(getContext(), 1);
  return success(succeeded(verifySize(*this, "the input", getInput(), rows, one)) &&
                 succeeded(verifySize(*this, "the result", getResult(), rows, one)));
}

LogicalResult RepeatOp::verify() {
  return verifyRepeats(*this, getInput(), getResult(), getCopies(), /*parts=*/1);
}

LogicalResult ReduceRepeatsOp::verify() {
  return verifyRepeats(*this, getResult(), getInput(), getCopies(), getParts());
}

} // namespace f8c::step
