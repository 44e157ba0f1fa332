#pragma once

#include "compiler/codegen/cpu/Numerics.h"

namespace f8c::compiler::cpu {

/// An array of running amaxes on the stack. They keep the element type, and are compared as
/// integers, so NaN is the largest.
class Maxima {
public:
  /// Emits a zeroed stack array of at least `size` elements, so construct it outside any loop.
  Maxima(Emitter &emit, mlir::Type type, int64_t size);

  void clear() const;
  /// Both update the vector at `at` from the first `count` lanes of `values`. `raise` takes the
  /// maximum. `set` overwrites, with zeros in the other lanes.
  void raise(const Int &at, const Lanes &values, int64_t count) const;
  void set(const Int &at, const Lanes &values, int64_t count) const;
  /// Clears `count` elements, starting at `at`.
  void clear(const Int &at, int64_t count) const;
  /// Sets element `at` to the largest of `count` elements of `other`, starting at `first`.
  void setToLargest(const Int &at, const Maxima &other, const Int &first, int64_t count) const;

  /// Returns the largest of `count` elements, starting at `at`, as the bits of an f32.
  Int largest(const Int &at, int64_t count) const;
  /// Loads the vector that starts at element `at`.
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
