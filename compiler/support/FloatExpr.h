#pragma once

#include "dialects/Mlir.h"

namespace f8c::compiler {

/// An SSA value of f32 or i1, or a vector of either, whose operators emit `arith` ops so that C++
/// code reads as a formula. Every operator rounds its result; nothing is contracted into an `fma`.
class FloatExpr {
public:
  /// An operand: a value, or a constant that takes the type of the others.
  struct Operand {
    Operand(const FloatExpr &expr) : builder(expr.builder), value(expr.value) {}
    Operand(double constant) : constant(static_cast<float>(constant)) {}
    mlir::ImplicitLocOpBuilder *builder = nullptr;
    mlir::Value value;
    float constant = 0;
  };

  FloatExpr(mlir::ImplicitLocOpBuilder &builder, mlir::Value value)
      : builder(&builder), value(value) {}
  operator mlir::Value() const { return value; }

  /// Emits an `Op`. At least one operand must be a value.
  template <typename Op>
  static FloatExpr make(llvm::ArrayRef<Operand> operands) {
    const auto [builder, values] = resolve(operands);
    return {*builder, Op::create(*builder, values)};
  }
  static FloatExpr compare(mlir::arith::CmpFPredicate predicate, Operand a, Operand b);

private:
  static std::pair<mlir::ImplicitLocOpBuilder *, llvm::SmallVector<mlir::Value>>
  resolve(llvm::ArrayRef<Operand> operands);

  mlir::ImplicitLocOpBuilder *builder;
  mlir::Value value;
};

FloatExpr operator+(FloatExpr::Operand a, FloatExpr::Operand b);
FloatExpr operator-(FloatExpr::Operand a, FloatExpr::Operand b);
FloatExpr operator*(FloatExpr::Operand a, FloatExpr::Operand b);
FloatExpr operator/(FloatExpr::Operand a, FloatExpr::Operand b);
FloatExpr operator-(FloatExpr a);
/// These comparisons are ordered: false if an operand is NaN.
FloatExpr operator<(FloatExpr::Operand a, FloatExpr::Operand b);
FloatExpr operator>(FloatExpr::Operand a, FloatExpr::Operand b);
FloatExpr operator==(FloatExpr a, double b);
FloatExpr operator|(FloatExpr a, FloatExpr b);
FloatExpr operator&(FloatExpr a, FloatExpr b);

FloatExpr isNan(FloatExpr x);
FloatExpr select(FloatExpr mask, FloatExpr::Operand ifTrue, FloatExpr::Operand ifFalse);
FloatExpr fma(FloatExpr::Operand a, FloatExpr::Operand b, FloatExpr::Operand c);
FloatExpr abs(FloatExpr x);
FloatExpr copySign(FloatExpr::Operand magnitude, FloatExpr::Operand sign);
/// Returns `1 / x` to within 1 ULP, or zero if that would be subnormal. On a GPU this is much
/// faster than a division.
FloatExpr reciprocal(FloatExpr x);
/// Evaluates a polynomial by Horner's rule. `coefficients` begin with the constant term.
FloatExpr polynomial(FloatExpr x, llvm::ArrayRef<float> coefficients);

} // namespace f8c::compiler
