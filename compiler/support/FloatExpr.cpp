#include "compiler/support/FloatExpr.h"

using namespace mlir;

namespace f8c::compiler {

using Operand = FloatExpr::Operand;
using Predicate = arith::CmpFPredicate;

std::pair<ImplicitLocOpBuilder *, SmallVector<Value>>
FloatExpr::resolve(ArrayRef<Operand> operands) {
  const Operand &known =
      *llvm::find_if(operands, [](const Operand &operand) { return operand.value; });
  auto valueOf = [&](const Operand &operand) -> Value {
    if (operand.value)
      return operand.value;
    TypedAttr constant = known.builder->getF32FloatAttr(operand.constant);
    if (auto vector = dyn_cast<VectorType>(known.value.getType()))
      constant = DenseElementsAttr::get(vector.clone(constant.getType()), constant);
    return arith::ConstantOp::create(*known.builder, constant);
  };
  return {known.builder, llvm::map_to_vector(operands, valueOf)};
}

FloatExpr FloatExpr::compare(Predicate predicate, Operand a, Operand b) {
  const auto [builder, values] = resolve({a, b});
  return {*builder, arith::CmpFOp::create(*builder, predicate, values[0], values[1])};
}

FloatExpr operator+(Operand a, Operand b) { return FloatExpr::make<arith::AddFOp>({a, b}); }
FloatExpr operator-(Operand a, Operand b) { return FloatExpr::make<arith::SubFOp>({a, b}); }
FloatExpr operator*(Operand a, Operand b) { return FloatExpr::make<arith::MulFOp>({a, b}); }
FloatExpr operator/(Operand a, Operand b) { return FloatExpr::make<arith::DivFOp>({a, b}); }
FloatExpr operator-(FloatExpr a) { return FloatExpr::make<arith::NegFOp>({a}); }
FloatExpr operator<(Operand a, Operand b) { return FloatExpr::compare(Predicate::OLT, a, b); }
FloatExpr operator>(Operand a, Operand b) { return FloatExpr::compare(Predicate::OGT, a, b); }
FloatExpr operator==(FloatExpr a, double b) { return FloatExpr::compare(Predicate::OEQ, a, b); }
FloatExpr operator|(FloatExpr a, FloatExpr b) { return FloatExpr::make<arith::OrIOp>({a, b}); }
FloatExpr operator&(FloatExpr a, FloatExpr b) { return FloatExpr::make<arith::AndIOp>({a, b}); }

FloatExpr isNan(FloatExpr x) { return FloatExpr::compare(Predicate::UNO, x, x); }
FloatExpr select(FloatExpr mask, Operand ifTrue, Operand ifFalse) {
  return FloatExpr::make<arith::SelectOp>({mask, ifTrue, ifFalse});
}
FloatExpr fma(Operand a, Operand b, Operand c) { return FloatExpr::make<math::FmaOp>({a, b, c}); }
FloatExpr abs(FloatExpr x) { return FloatExpr::make<math::AbsFOp>({x}); }
FloatExpr copySign(Operand magnitude, Operand sign) {
  return FloatExpr::make<math::CopySignOp>({magnitude, sign});
}

FloatExpr reciprocal(FloatExpr x) {
  const FloatExpr result = 1 / x;
  Value(result).getDefiningOp<arith::DivFOp>().setFastmath(arith::FastMathFlags::afn);
  return result;
}

FloatExpr polynomial(FloatExpr x, ArrayRef<float> coefficients) {
  const ArrayRef<float> rest = coefficients.drop_front();
  return fma(x, rest.size() == 1 ? Operand(rest[0]) : Operand(polynomial(x, rest)),
             coefficients[0]);
}

} // namespace f8c::compiler
