#pragma once

#include <cstdint>

namespace f8c::compiler {

/// How a target's GEMM takes a grid of scales.
enum class ScaleOrder : std::uint8_t {
  /// Row-major, as the blocks lie in the tensor that was cast.
  Plain,
  /// In the order of cuBLASLt's mode for each granularity.
  Hopper,
  /// As `Hopper`, but blocks of 128 whose scales are powers of two are repeated as MX blocks.
  Mx,
};

/// What the passes need to know of a target.
struct TargetTraits {
  /// The multiple to which the GEMM needs float8 operands padded, without and with block scales.
  std::int64_t padding, blockPadding;
  /// The height of a *band*: the rows that one partial column sum covers. It is also the most rows
  /// that a kernel with a row reduction can hold at once.
  std::int64_t bandRows;
  ScaleOrder scaleOrder = ScaleOrder::Plain;
};

} // namespace f8c::compiler
