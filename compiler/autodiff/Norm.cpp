#include "compiler/autodiff/Norm.h"

#include "compiler/support/Functions.h"

using namespace mlir;

namespace f8c::compiler {

// The variance is taken about the mean, which a single pass would lose to cancellation.
Norm::Norm(Operation *op) : op(op) {
  OpBuilder builder(op);
  if (isa<f8::LayerNormOp>(op))
    sums = buildRowSum(builder, op->getLoc(), op->getOperand(0));
  squares = buildRowSum(builder, op->getLoc(), buildTerms(builder, "", [&](MapBuilder &map) {
                          const FloatExpr deviation = centered(map);
                          return deviation * deviation;
                        }));
  MapBuilder map(builder, op->getLoc(), op->getName().stripDialect(), op->getResultTypes()[0]);
  const FloatExpr scaled = timesGain(map, normalized(map));
  result = map.finish(op->getNumOperands() > 2 ? scaled + map.element(op->getOperand(2)) : scaled);
}

/// Builds the terms of a sum, as a transient map of f32.
Value Norm::buildTerms(OpBuilder &builder, StringRef suffix, Formula formula) const {
  MapBuilder map(builder, op->getLoc(), op->getName().stripDialect() + suffix,
                 withElement(op->getOperand(0), builder.getF32Type()));
  return map.finish(formula(map), /*transient=*/true);
}

FloatExpr Norm::meanOf(MapBuilder &map, Value rowSums) const {
  return map.element(rowSums) / static_cast<double>(step::widthOf(op->getOperand(0)));
}

FloatExpr Norm::centered(MapBuilder &map) const {
  const FloatExpr x = map.element(op->getOperand(0));
  return sums ? x - meanOf(map, sums) : x;
}

FloatExpr Norm::inverseDeviation(MapBuilder &map) const {
  return 1 / functions::sqrt(meanOf(map, squares) +
                             op->getAttrOfType<FloatAttr>("eps").getValueAsDouble());
}

FloatExpr Norm::normalized(MapBuilder &map) const {
  const FloatExpr deviation = centered(map);
  return deviation * inverseDeviation(map);
}

FloatExpr Norm::timesGain(MapBuilder &map, FloatExpr value) const {
  return op->getNumOperands() > 1 ? value * map.element(op->getOperand(1)) : value;
}

Value Norm::buildGradient(OpBuilder &builder, unsigned operand, Value gradient, Type sumType,
                          int64_t bandRows) const {
  if (operand == 0)
    return buildInputGradient(builder, gradient);
  Value terms = operand == 2 ? gradient : buildTerms(builder, "_grad", [&](MapBuilder &map) {
    const FloatExpr dy = map.element(gradient);
    return dy * normalized(map);
  });
  return buildSumTo(builder, op->getLoc(), terms, sumType, bandRows);
}

// With g = dy * gain and n the normalized input:  dx = (g - n * mean(g * n) - mean(g)) / deviation.
// Only a layer norm has the last term.
Value Norm::buildInputGradient(OpBuilder &builder, Value gradient) const {
  auto scaled = [&](MapBuilder &map) { return timesGain(map, map.element(gradient)); };
  auto sumOf = [&](Formula terms) {
    return buildRowSum(builder, op->getLoc(), buildTerms(builder, "_grad", terms));
  };
  Value along = sumOf([&](MapBuilder &map) {
    const FloatExpr g = scaled(map);
    return g * normalized(map);
  });
  Value total = sums ? sumOf(scaled) : Value();

  MapBuilder map(builder, op->getLoc(), op->getName().stripDialect() + "_grad",
                 op->getOperand(0).getType());
  const FloatExpr g = scaled(map), n = normalized(map);
  FloatExpr rest = fma(n, -meanOf(map, along), g);
  if (total)
    rest = rest - meanOf(map, total);
  return map.finish(rest * inverseDeviation(map));
}

} // namespace f8c::compiler
