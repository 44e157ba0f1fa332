#pragma once

#include "runtime/hal/Backend.h"
#include "runtime/hal/cpu/Matmul.h"

namespace f8c::runtime::cpu {

/// GEMMs on oneDNN. Operands widen exactly to bf16 where the CPU multiplies that natively, and
/// otherwise to f32; block scales are applied on the way. The product is f32 either way, and rounds
/// once after its scales and bias.
class Gemm {
public:
  /// Describes how this CPU multiplies float8, for `f8c devices`.
  static std::string description();

  static std::size_t workspaceBytes(const GemmShape &shape);
  void run(const GemmShape &shape, const GemmOperands &operands);

private:
  Matmuls matmuls;
};

} // namespace f8c::runtime::cpu
