#pragma once

/// A thin layer over MLIR's builders, so that vector code reads like the arithmetic that it is.

#include "dialects/Mlir.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <bit>

namespace f8c::compiler::cpu {

inline int64_t bitsOf(float value) { return std::bit_cast<uint32_t>(value); }

class Emitter;

/// An integer or a vector of integers. Its operators emit `arith` ops, all of which are signed
/// except `>>`.
class Int {
public:
  /// The right side of an operator: a value, or a constant that takes the left side's type.
  struct Side {
    Side(const Int &side) : value(side) {}
    Side(int64_t constant) : constant(constant) {}
    mlir::Value value;
    int64_t constant = 0;
  };

  Int(Emitter &emitter, mlir::Value value) : emitter(&emitter), value(value) {}
  operator mlir::Value() const { return value; }

  Int operator+(Side b) const;
  Int operator-(Side b) const;
  Int operator*(Side b) const;
  Int operator/(Side b) const;
  Int operator%(Side b) const;
  Int operator&(Side b) const;
  Int operator|(Side b) const;
  Int operator<<(Side b) const;
  Int operator>>(Side b) const;
  Int min(Side b) const;
  Int max(Side b) const;
  Int equals(Side b) const;
  Int exceeds(Side b) const;
  /// Selects by this value, which must be a condition.
  Int select(const Int &ifTrue, Side ifFalse) const;
  /// Zero-extends or truncates each element.
  Int resize(unsigned bits) const;

private:
  mlir::Value resolve(Side side) const;
  template <typename Op, typename... Prefix>
  Int apply(Side b, Prefix... prefix) const;

  Emitter *emitter;
  mlir::Value value;
};

class Emitter : public mlir::ImplicitLocOpBuilder {
public:
  using Body = llvm::function_ref<void()>;

  /// `lanes` is the number of elements in a vector, whatever their type.
  Emitter(mlir::Location loc, int64_t lanes)
      : ImplicitLocOpBuilder(loc, loc.getContext()), lanes(lanes) {}

  mlir::VectorType vectorOf(mlir::Type element) const {
    return mlir::VectorType::get(lanes, element);
  }
  mlir::Type pointerType() { return mlir::LLVM::LLVMPointerType::get(getContext()); }

  Int wrap(mlir::Value value) { return {*this, value}; }
  /// Emits a constant of an integer or vector `type`, which is i64 by default.
  Int constant(int64_t value, mlir::Type type = {});
  mlir::Value constantF32(float value);
  mlir::Value splat(mlir::Value scalar);
  /// Keeps the bits of `mask` in the first `count` lanes, and clears all others.
  Int keep(const Int &vector, int64_t count, int64_t mask);
  Int bitsOf(mlir::Value floats);
  mlir::Value floatsOf(mlir::Value bits, mlir::Type element);

  /// Allocates stack memory, aligned to a cache line. Call it outside any loop.
  mlir::Value allocate(int64_t bytes);
  mlir::Value offset(mlir::Value pointer, const Int &bytes);
  Int addressOf(mlir::Value pointer);
  /// Loads `count` elements, and gives zeros in the other lanes.
  mlir::Value load(mlir::Value pointer, mlir::Type element, int64_t count);
  /// Stores the first `count` lanes.
  void store(mlir::Value vector, mlir::Value pointer, int64_t count);
  /// Emits a non-temporal store. The address must be a multiple of the vector's size or of 64.
  void stream(mlir::Value vector, mlir::Value pointer);

  void loop(const Int &begin, const Int &end, int64_t step, llvm::function_ref<void(Int)> body);
  void when(mlir::Value condition, Body ifTrue, Body ifFalse = nullptr);

  const int64_t lanes;
};

} // namespace f8c::compiler::cpu
