#pragma once

/// Number formats, conversions between them, and the layouts of scales.
///
/// Nothing in this folder depends on a plan, a target or a device. Every conversion is exact or
/// rounds once, to nearest even. The tests' reference and the CUDA stand-ins repeat these facts on
/// purpose, so that they check this folder and do not rely on it.

#include "f8c/DType.h"

#include <array>
#include <string_view>

namespace f8c {

/// A floating-point format with a sign bit and subnormals. Sizes are in bits, so that a format may
/// be narrower than a byte.
struct NumberFormat {
  constexpr int bits() const { return 1 + exponentBits + mantissaBits; }
  constexpr int bias() const { return (1 << (exponentBits - 1)) - 1; }

  /// The format's name in MLIR and in a safetensors header.
  std::string_view name, safetensorsName;
  int exponentBits, mantissaBits;
  /// Whether the top exponent holds infinity and NaN, as in IEEE 754. Otherwise it holds finite
  /// values, and only a magnitude of all ones is NaN.
  bool hasInfinity;
  /// The largest finite value.
  float largest;
};

/// The format of each floating-point `DType`, in order.
inline constexpr auto numberFormats = std::to_array<NumberFormat>({
    {"f32", "F32", 8, 23, true, 0x1.fffffep127F},
    {"f16", "F16", 5, 10, true, 65504},
    {"bf16", "BF16", 8, 7, true, 0x1.fep127F},
    {"f8E4M3FN", "F8_E4M3", 4, 3, false, 448},
    {"f8E5M2", "F8_E5M2", 5, 2, true, 57344},
});

/// Returns the format of `type`, which must be a floating-point type.
constexpr const NumberFormat &formatOf(DType type) {
  return numberFormats.at(static_cast<std::size_t>(type));
}

constexpr bool isInteger(DType type) { return type == DType::I32 || type == DType::I64; }
constexpr bool isFloat8(DType type) { return !isInteger(type) && formatOf(type).bits() == 8; }

} // namespace f8c
