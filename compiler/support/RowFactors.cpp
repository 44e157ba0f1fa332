#include "compiler/support/RowFactors.h"

using namespace mlir;

namespace f8c::compiler {

void RowFactors::visit(Operation *op) {
  if (auto reshape = dyn_cast<step::ReshapeOp>(op)) {
    const int64_t original =
        factors.lookup_or(reshape.getInput(), 1) * step::widthOf(reshape.getInput());
    if (original % step::widthOf(reshape) == 0)
      factors[reshape] = original / step::widthOf(reshape);
    return;
  }
  if (isa<f8::LinearOpInterface, f8::QuantizeOp>(op) || op->hasTrait<step::RuntimeCall>())
    return;
  for (Value operand : op->getOperands())
    if (const int64_t factor = factors.lookup(operand); factor > 1)
      for (Value result : op->getResults())
        if (step::rowsOf(result.getType()) == step::rowsOf(operand.getType()))
          factors[result] = std::max(factors.lookup(result), factor);
}

int64_t RowFactors::of(Value matrix) const {
  const int64_t factor = factors.lookup_or(matrix, 1), width = step::widthOf(matrix);
  const bool isWorthIt = f8::isWide(getElementTypeOrSelf(matrix)) && width <= maxNarrowWidth &&
                         factor * width <= maxJoinedWidth;
  return isWorthIt ? factor : 1;
}

step::ExtentAttr divide(step::ExtentAttr rows, int64_t divisor) {
  return step::ExtentAttr::get(rows.getContext(), rows.getFactor() / divisor, rows.getDims(), 1);
}

Value buildJoinRows(OpBuilder &builder, Location loc, Value matrix, int64_t count) {
  if (count == 1)
    return matrix;
  const Type type = step::getMatrix(divide(step::rowsOf(matrix.getType()), count),
                                    step::multiply(step::columnsOf(matrix.getType()), count),
                                    getElementTypeOrSelf(matrix));
  return step::ReshapeOp::create(builder, loc, type, matrix);
}

} // namespace f8c::compiler
