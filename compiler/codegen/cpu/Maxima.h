#pragma once

#include "compiler/codegen/cpu/Numerics.h"

namespace f8c::compiler::cpu {

/// An array of magnitudes on the stack. They stay in their own type, where they order as their bits
/// do, with NaN on top.
class Maxima {
public:
  /// Allocates and clears at least `size`, so construct it outside any loop.
  Maxima(Emitter &emit, mlir::Type type, int64_t size);

  void clear() const;
  /// Each takes the first `count` lanes to the vector at `at`. `set` puts zeros in the others.
  void raise(const Int &at, const Lanes &values, int64_t count) const;
  void set(const Int &at, const Lanes &values, int64_t count) const;
  /// Clears `count` from `at` on.
  void clear(const Int &at, int64_t count) const;
  /// Sets one to the largest of `count` in `other`, from `first` on.
  void setToLargest(const Int &at, const Maxima &other, const Int &first, int64_t count) const;

  /// The largest of `count` from `at` on, as the bits of an f32.
  Int largest(const Int &at, int64_t count) const;
  /// The vector at `at`.
  Lanes get(const Int &at) const;

private:
  mlir::Value addressOf(const Int &at) const;
  Int magnitudesOf(const Lanes &values, int64_t count) const;
  Int reduce(const Int &at, int64_t count) const;

  Emitter &emit;
  mlir::Type type;
  mlir::IntegerType stored;
  int64_t bytes;
  mlir::Value memory;
};

} // namespace f8c::compiler::cpu
