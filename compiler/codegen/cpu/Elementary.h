#pragma once

#include "compiler/codegen/cpu/Emitter.h"

namespace f8c::compiler::cpu {

/// Emits an `arith` or `math` op of a kernel on vector operands. Exponentials, logarithms and sines
/// become polynomials, so that generated code never calls the C library.
mlir::Value vectorize(Emitter &emit, mlir::Operation *op, mlir::ValueRange operands);

} // namespace f8c::compiler::cpu
