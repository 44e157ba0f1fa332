#include "compiler/Real.h"

using namespace mlir;

namespace f8c {

using Side = Real::Side;
using Predicate = arith::CmpFPredicate;

std::pair<ImplicitLocOpBuilder *, SmallVector<Value>> Real::resolve(ArrayRef<Side> operands) {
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

Real Real::compare(Predicate predicate, Side a, Side b) {
  const auto [builder, values] = resolve({a, b});
  return {*builder, arith::CmpFOp::create(*builder, predicate, values[0], values[1])};
}

Real operator+(Side a, Side b) { return Real::make<arith::AddFOp>({a, b}); }
Real operator-(Side a, Side b) { return Real::make<arith::SubFOp>({a, b}); }
Real operator*(Side a, Side b) { return Real::make<arith::MulFOp>({a, b}); }
Real operator/(Side a, Side b) { return Real::make<arith::DivFOp>({a, b}); }
Real operator-(Real a) { return Real::make<arith::NegFOp>({a}); }
Real operator<(Side a, Side b) { return Real::compare(Predicate::OLT, a, b); }
Real operator>(Side a, Side b) { return Real::compare(Predicate::OGT, a, b); }
Real operator==(Real a, double b) { return Real::compare(Predicate::OEQ, a, b); }
Real operator|(Real a, Real b) { return Real::make<arith::OrIOp>({a, b}); }
Real operator&(Real a, Real b) { return Real::make<arith::AndIOp>({a, b}); }

Real isNan(Real x) { return Real::compare(Predicate::UNO, x, x); }
Real select(Real mask, Side ifTrue, Side ifFalse) {
  return Real::make<arith::SelectOp>({mask, ifTrue, ifFalse});
}
Real fma(Side a, Side b, Side c) { return Real::make<math::FmaOp>({a, b, c}); }
Real abs(Real x) { return Real::make<math::AbsFOp>({x}); }
Real copySign(Side magnitude, Side sign) { return Real::make<math::CopySignOp>({magnitude, sign}); }

Real reciprocal(Real x) {
  const Real result = 1 / x;
  Value(result).getDefiningOp<arith::DivFOp>().setFastmath(arith::FastMathFlags::afn);
  return result;
}

Real polynomial(Real x, ArrayRef<float> coefficients) {
  const ArrayRef<float> rest = coefficients.drop_front();
  return fma(x, rest.size() == 1 ? Side(rest[0]) : Side(polynomial(x, rest)), coefficients[0]);
}

} // namespace f8c
