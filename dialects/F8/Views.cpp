/// The verifiers of the ops that rearrange the last dimensions of a tensor.

#include "dialects/F8/F8.h"

using namespace mlir;

namespace f8c::f8 {
namespace {

/// Checks that `pieces`, each of which the errors call a `piece`, lie side by side in `whole`.
LogicalResult verifyPieces(Operation *op, RankedTensorType whole, TypeRange pieces,
                           StringRef piece) {
  SmallVector<int64_t> shape(whole.getShape());
  uint64_t total = 0;
  for (Type type : pieces) {
    const ArrayRef<int64_t> sizes = cast<ShapedType>(type).getShape();
    if (sizes.empty() || ShapedType::isDynamic(sizes.back()))
      return op->emitOpError() << "expected each " << piece << " to have a static width, but got "
                               << type;
    shape.back() = sizes.back();
    total = llvm::SaturatingAdd<uint64_t>(total, sizes.back());
    if (failed(expectType(op, "a " + piece, whole.clone(shape), type)))
      return failure();
  }
  if (pieces.empty() || std::cmp_not_equal(total, whole.getShape().back()))
    return op->emitOpError() << "expected the widths of the " << piece << "s to add up to "
                             << whole.getShape().back() << ", but got " << total;
  return success();
}

/// Returns the dimensions up to the last dynamic one, and the product of the others.
std::pair<ArrayRef<int64_t>, uint64_t> splitAtLastDynamic(ArrayRef<int64_t> shape) {
  uint64_t product = 1;
  while (!shape.empty() && ShapedType::isStatic(shape.back()))
    product = llvm::SaturatingMultiply<uint64_t>(product, shape.consume_back());
  return {shape, product};
}

} // namespace

LogicalResult SplitOp::verify() {
  if (failed(expectLastDimension(*this, getInput().getType())))
    return failure();
  return verifyPieces(*this, getInput().getType(), getResultTypes(), "slice");
}

LogicalResult ConcatOp::verify() {
  if (getType().getRank() == 0 || ShapedType::isDynamic(getType().getShape().back()))
    return emitOpError() << "expected a result with a static last dimension, but got " << getType();
  return verifyPieces(*this, getType(), getOperandTypes(), "piece");
}

LogicalResult ReshapeOp::verify() {
  RankedTensorType input = getInput().getType();
  const auto [leading, elements] = splitAtLastDynamic(input.getShape());
  const auto [newLeading, newElements] = splitAtLastDynamic(getType().getShape());
  if (leading != newLeading)
    return emitOpError() << "expected the dimensions of " << input
                         << " up to the last dynamic one to stay, but got " << getType();
  if (elements != newElements)
    return emitOpError() << "expected the result to have as many elements as " << input
                         << ", but got " << getType();
  return expectType(*this, "the result", getType().clone(input.getElementType()), getType());
}

} // namespace f8c::f8
