#pragma once

#include "f8c/TensorView.h"
#include "lib/numerics/ScaleLayout.h"

#include <compare>
#include <cstdint>

namespace f8c {

/// cuBLASLt takes float8 in multiples of 16, and its MX mode needs k to be a multiple of 32.
constexpr std::int64_t gpuPadding = 16, gpuBlockPadding = 32;

/// What applies the scales of a GEMM's operands.
enum class ScaleMode : std::uint8_t {
  /// Nothing: the operands are not float8, and have no scales.
  None,
  /// cuBLASLt, in its modes SCALAR_32F, OUTER_VEC_32F, VEC128_32F with or without BLK128x128_32F,
  /// and VEC32_UE8M0.
  Scalar,
  OuterVector,
  Blocks128,
  Mx,
  /// A pass after the GEMM, which scales the f32 product as it rounds it.
  ScaleProduct,
  /// A pass before the GEMM, which widens the operands to bf16 and applies their block scales.
  /// Row and tensor scales are applied to the product.
  WidenOperands,
};

/// One of the algorithms that a library offers for a GEMM.
struct GemmAlgorithm {
  /// A hash of the device and its library. Any other device or library takes its first algorithm.
  std::uint64_t library = 0;
  std::uint32_t index = 0;
  auto operator<=>(const GemmAlgorithm &) const = default;
};

/// Everything about a GEMM but its addresses: result[m, n] = lhs[m, k] * rhs[n, k]^T.
///
/// The result and any wide operands are packed. Float8 operands have k as their columns.
struct GemmShape {
  bool isEmpty() const { return m == 0 || n == 0 || k == 0; }
  auto operator<=>(const GemmShape &) const = default;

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
  /// Whether the GEMM is one group's. Its dynamic size then changes with every routing, so a
  /// library's plan for it should serve nearby sizes too.
  bool isGroup = false;

  /// Set by a `GemmRoute` in the call that it makes of cuBLASLt: the route's scale mode, and the
  /// size of the library's workspace.
  ScaleMode mode = ScaleMode::None;
  std::size_t libraryBytes = 0;
};

} // namespace f8c
