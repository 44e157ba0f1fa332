#pragma once

#include "compiler/codegen/cpu/Emitter.h"

namespace f8c::compiler::cpu {

/// The value of an `arith` or `math` op of a kernel for vectors of operands. The exponentials,
/// logarithms and sines become polynomials, so that no code calls the C library.
mlir::Value vectorize(Emitter &emit, mlir::Operation *op, mlir::ValueRange operands);

} // namespace f8c::compiler::cpu
