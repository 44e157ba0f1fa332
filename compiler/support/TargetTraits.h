#pragma once

#include <cstdint>

namespace f8c::compiler {

/// How a target's GEMM takes a grid of scales.
enum class ScaleOrder : std::uint8_t {
  /// As the blocks lie in the tensor that was cast.
  Plain,
  /// In the order of cuBLASLt's mode for each granularity.
  Hopper,
  /// The same, but blocks of 128 whose scales are powers of two are repeated as MX blocks.
  Mx,
};

/// What the passes need to know of a target.
struct TargetTraits {
  /// The multiple to which its GEMM needs float8 operands padded: without block scales, and with.
  std::int64_t padding, blockPadding;
  /// The rows that one partial column sum covers, and that a kernel can hold while it reduces them.
  std::int64_t bandRows;
  ScaleOrder scaleOrder = ScaleOrder::Plain;
};

} // namespace f8c::compiler
