#include "compiler/support/FloatExpr.h"

using namespace mlir;

namespace f8c::compiler {

using Side = FloatExpr::Side;
using Predicate = arith::CmpFPredicate;

std::pair<ImplicitLocOpBuilder *, SmallVector<Value>> FloatExpr::resolve(ArrayRef<Side> operands) {
  const Side &known = *llvm::find_if(operands, [](const Side &side) { return side.value; });
  auto valueOf = [&](const Side &side) -> Value {
    if (side.value)
      return side.value;
    TypedAttr constant = known.builder->getF32FloatAttr(side.constant);
    if (auto vector = dyn_cast<VectorType>(known.value.getType()))
      constant = DenseElementsAttr::get(vector.clone(constant.getType()), constant);
    return arith::ConstantOp::create(*known.builder, constant);
  };
  return {known.builder, llvm::map_to_vector(operands, valueOf)};
}

FloatExpr FloatExpr::compare(Predicate predicate, Side a, Side b) {
  const auto [builder, values] = resolve({a, b});
  return {*builder, arith::CmpFOp::create(*builder, predicate, values[0], values[1])};
}

FloatExpr operator+(Side a, Side b) { return FloatExpr::make<arith::AddFOp>({a, b}); }
FloatExpr operator-(Side a, Side b) { return FloatExpr::make<arith::SubFOp>({a, b}); }
FloatExpr operator*(Side a, Side b) { return FloatExpr::make<arith::MulFOp>({a, b}); }
FloatExpr operator/(Side a, Side b) { return FloatExpr::make<arith::DivFOp>({a, b}); }
FloatExpr operator-(FloatExpr a) { return FloatExpr::make<arith::NegFOp>({a}); }
FloatExpr operator<(Side a, Side b) { return FloatExpr::compare(Predicate::OLT, a, b); }
FloatExpr operator>(Side a, Side b) { return FloatExpr::compare(Predicate::OGT, a, b); }
FloatExpr operator==(FloatExpr a, double b) { return FloatExpr::compare(Predicate::OEQ, a, b); }
FloatExpr operator|(FloatExpr a, FloatExpr b) { return FloatExpr::make<arith::OrIOp>({a, b}); }
FloatExpr operator&(FloatExpr a, FloatExpr b) { return FloatExpr::make<arith::AndIOp>({a, b}); }

FloatExpr isNan(FloatExpr x) { return FloatExpr::compare(Predicate::UNO, x, x); }
FloatExpr select(FloatExpr mask, Side ifTrue, Side ifFalse) {
  return FloatExpr::make<arith::SelectOp>({mask, ifTrue, ifFalse});
}
FloatExpr fma(Side a, Side b, Side c) { return FloatExpr::make<math::FmaOp>({a, b, c}); }
FloatExpr abs(FloatExpr x) { return FloatExpr::make<math::AbsFOp>({x}); }
FloatExpr copySign(Side magnitude, Side sign) {
  return FloatExpr::make<math::CopySignOp>({magnitude, sign});
}

FloatExpr reciprocal(FloatExpr x) {
  const FloatExpr result = 1 / x;
  Value(result).getDefiningOp<arith::DivFOp>().setFastmath(arith::FastMathFlags::afn);
  return result;
}

FloatExpr polynomial(FloatExpr x, ArrayRef<float> coefficients) {
  const ArrayRef<float> rest = coefficients.drop_front();
  return fma(x, rest.size() == 1 ? Side(rest[0]) : Side(polynomial(x, rest)), coefficients[0]);
}

} // namespace f8c::compiler
