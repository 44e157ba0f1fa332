#pragma once

/// A GEMM of a plan at some size, and where its scales lie.

#include "lib/numerics/ScaleLayout.h"
#include "lib/plan/Plan.h"

namespace f8c {

/// One of the ways in which a library can run a GEMM.
struct GemmAlgorithm {
  /// A hash of the device and its library. Any other takes its first algorithm.
  std::uint64_t library = 0;
  std::uint32_t index = 0;

  auto operator<=>(const GemmAlgorithm &) const = default;
};

/// result[m, n] = lhs[m, k] * rhs[n, k]^T. A backend gets no empty one. The result is packed.
/// Float8 operands are padded as their target asks, with k as their columns; wide ones are packed.
struct GemmShape {
  std::int64_t m, n, k;
  DType lhs, rhs, result;
  bool transposedLhs = false, transposedRhs = false, bias = false, fastAccum = false;
  bool accumulate = false;
  /// Either both have blocks, or neither has.
  ScaleLayout lhsScales = {}, rhsScales = {};
  GemmAlgorithm algorithm = {};
  /// The operands' rows and columns are stored rounded up to a multiple of this.
  std::int64_t padding = 1;
  /// Whether the size counts tokens, and so may be different in every call.
  bool dynamicM = false, dynamicK = false;

  bool isEmpty() const { return m == 0 || n == 0 || k == 0; }
  auto operator<=>(const GemmShape &) const = default;
};

/// The types, layouts and scales of a step's GEMM, with sizes of 0.
GemmShape unsizedGemmOf(const format::PlanT &plan, const format::StepT &step);
GemmShape gemmShapeOf(const format::PlanT &plan, const format::StepT &step, const Dims &dims,
                      bool accumulate = false);

/// cuBLASLt takes float8 in multiples of 16, and its MX mode needs k to be one of 32.
constexpr std::int64_t gpuPadding = 16, gpuBlockPadding = 32;

} // namespace f8c
