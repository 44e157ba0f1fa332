#pragma once

#include "dialects/Mlir.h"

namespace f8c {

/// An f32 or a mask, or a vector of either. Operators emit `arith` ops, so that a formula reads as
/// one. Each rounds by itself; only `fma` rounds once for two.
class Real {
public:
  /// An operand: a value, or a constant that takes the type of the others.
  struct Side {
    Side(const Real &side) : builder(side.builder), value(side.value) {}
    Side(double constant) : constant(static_cast<float>(constant)) {}
    mlir::ImplicitLocOpBuilder *builder = nullptr;
    mlir::Value value;
    float constant = 0;
  };

  Real(mlir::ImplicitLocOpBuilder &builder, mlir::Value value) : builder(&builder), value(value) {}
  operator mlir::Value() const { return value; }

  /// At least one operand must be a value.
  template <typename Op>
  static Real make(llvm::ArrayRef<Side> operands) {
    const auto [builder, values] = resolve(operands);
    return {*builder, Op::create(*builder, values)};
  }
  static Real compare(mlir::arith::CmpFPredicate predicate, Side a, Side b);

private:
  static std::pair<mlir::ImplicitLocOpBuilder *, llvm::SmallVector<mlir::Value>>
  resolve(llvm::ArrayRef<Side> operands);

  mlir::ImplicitLocOpBuilder *builder;
  mlir::Value value;
};

Real operator+(Real::Side a, Real::Side b);
Real operator-(Real::Side a, Real::Side b);
Real operator*(Real::Side a, Real::Side b);
Real operator/(Real::Side a, Real::Side b);
Real operator-(Real a);
/// Each is false for a NaN.
Real operator<(Real::Side a, Real::Side b);
Real operator>(Real::Side a, Real::Side b);
Real operator==(Real a, double b);
Real operator|(Real a, Real b);
Real operator&(Real a, Real b);

Real isNan(Real x);
Real select(Real mask, Real::Side ifTrue, Real::Side ifFalse);
Real fma(Real::Side a, Real::Side b, Real::Side c);
Real abs(Real x);
Real copySign(Real::Side magnitude, Real::Side sign);
/// `1 / x` to one unit in the last place, or zero if that would be subnormal. It is much faster
/// than a division on a GPU.
Real reciprocal(Real x);
/// By Horner's rule, with the constant term first.
Real polynomial(Real x, llvm::ArrayRef<float> coefficients);

} // namespace f8c
