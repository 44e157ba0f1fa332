#pragma once

#include "dialects/Mlir.h"

namespace f8c::compiler {

/// An f32 or a mask, or a vector of either. Operators emit `arith` ops, so that a formula reads as
/// one. Each rounds by itself; only `fma` rounds once for two.
class FloatExpr {
public:
  /// An operand: a value, or a constant that takes the type of the others.
  struct Side {
    Side(const FloatExpr &side) : builder(side.builder), value(side.value) {}
    Side(double constant) : constant(static_cast<float>(constant)) {}
    mlir::ImplicitLocOpBuilder *builder = nullptr;
    mlir::Value value;
    float constant = 0;
  };

  FloatExpr(mlir::ImplicitLocOpBuilder &builder, mlir::Value value)
      : builder(&builder), value(value) {}
  operator mlir::Value() const { return value; }

  /// At least one operand must be a value.
  template <typename Op>
  static FloatExpr make(llvm::ArrayRef<Side> operands) {
    const auto [builder, values] = resolve(operands);
    return {*builder, Op::create(*builder, values)};
  }
  static FloatExpr compare(mlir::arith::CmpFPredicate predicate, Side a, Side b);

private:
  static std::pair<mlir::ImplicitLocOpBuilder *, llvm::SmallVector<mlir::Value>>
  resolve(llvm::ArrayRef<Side> operands);

  mlir::ImplicitLocOpBuilder *builder;
  mlir::Value value;
};

FloatExpr operator+(FloatExpr::Side a, FloatExpr::Side b);
FloatExpr operator-(FloatExpr::Side a, FloatExpr::Side b);
FloatExpr operator*(FloatExpr::Side a, FloatExpr::Side b);
FloatExpr operator/(FloatExpr::Side a, FloatExpr::Side b);
FloatExpr operator-(FloatExpr a);
/// Each is false for a NaN.
FloatExpr operator<(FloatExpr::Side a, FloatExpr::Side b);
FloatExpr operator>(FloatExpr::Side a, FloatExpr::Side b);
FloatExpr operator==(FloatExpr a, double b);
FloatExpr operator|(FloatExpr a, FloatExpr b);
FloatExpr operator&(FloatExpr a, FloatExpr b);

FloatExpr isNan(FloatExpr x);
FloatExpr select(FloatExpr mask, FloatExpr::Side ifTrue, FloatExpr::Side ifFalse);
FloatExpr fma(FloatExpr::Side a, FloatExpr::Side b, FloatExpr::Side c);
FloatExpr abs(FloatExpr x);
FloatExpr copySign(FloatExpr::Side magnitude, FloatExpr::Side sign);
/// `1 / x` to one unit in the last place, or zero if that would be subnormal. It is much faster
/// than a division on a GPU.
FloatExpr reciprocal(FloatExpr x);
/// By Horner's rule, with the constant term first.
FloatExpr polynomial(FloatExpr x, llvm::ArrayRef<float> coefficients);

} // namespace f8c::compiler
