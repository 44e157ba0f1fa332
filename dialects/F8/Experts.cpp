/// The verifiers of the ops that move tokens to their experts and back.

#include "dialects/F8/F8.h"
#include "lib/support/Limits.h"

using namespace mlir;

namespace f8c::f8 {
namespace {

/// Checks that `sorted` has a row for each choice in `order`, and that `unsorted` has one as wide
/// for each token or, if `mayPermute`, for each choice.
LogicalResult verifyRouted(Operation *op, Value order, Value unsorted, Value sorted,
                           bool mayPermute) {
  if (auto route = order.getDefiningOp<RouteOp>(); !route || order != route.getOrder())
    return op->emitOpError("expected its order to be the second result of 'f8.route'");
  auto from = cast<RankedTensorType>(op->getOperand(0).getType());
  if (from.getRank() == 0)
    return op->emitOpError() << "expected an input of rank 1 or more, but got " << from;

  auto shape = llvm::to_vector(cast<ShapedType>(order.getType()).getShape());
  shape.push_back(from.getShape().back());
  const Type ofChoices = from.clone(shape);
  shape.erase(shape.end() - 2);
  const Type ofTokens = from.clone(shape);
  if (unsorted.getType() != ofTokens && !(mayPermute && unsorted.getType() == ofChoices))
    return op->emitOpError() << "expected the tokens of the order " << order.getType() << " to be "
                             << ofTokens << ", but got " << unsorted.getType();
  if (sorted.getType() != ofChoices)
    return op->emitOpError() << "expected the sorted rows of the order " << order.getType()
                             << " to be " << ofChoices << ", but got " << sorted.getType();
  return success();
}

} // namespace

LogicalResult verifyEnds(Operation *op, RankedTensorType ends) {
  if (ends.getRank() == 1 && ends.getDimSize(0) >= 1 && ends.getDimSize(0) <= maxGroups)
    return success();
  return op->emitOpError() << "expected the ends to be a static list of 1 to " << maxGroups
                           << " integers, but got " << ends;
}

LogicalResult RouteOp::verify() {
  RankedTensorType choices = getChoices().getType();
  if (choices.getRank() == 0 || choices.getShape().back() < 1 ||
      choices.getShape().back() > maxChoices)
    return emitOpError() << "expected a static last dimension of 1 to " << maxChoices
                         << " choices for each token, but got " << choices;
  if (const Type order = choices.clone(IntegerType::get(getContext(), 32));
      getOrder().getType() != order)
    return emitOpError() << "expected the order to be " << order << ", but got "
                         << getOrder().getType();
  return verifyEnds(*this, getEnds().getType());
}

LogicalResult DispatchOp::verify() {
  return verifyRouted(*this, getOrder(), getInput(), getResult(), /*mayPermute=*/true);
}

LogicalResult CombineOp::verify() {
  return verifyRouted(*this, getOrder(), getResult(), getInput(), /*mayPermute=*/false);
}

} // namespace f8c::f8
