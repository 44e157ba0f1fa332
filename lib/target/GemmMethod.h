#pragma once

/// The methods by which a target can run a GEMM. Choosing among them needs no device.

#include "lib/target/GemmShape.h"
#include "lib/target/TargetInfo.h"

#include <string_view>
#include <vector>

namespace f8c {

/// Returns the name that `f8c explain` and `f8c devices` print, such as "outer_vec".
std::string_view nameOf(ScaleMode mode);
/// Whether cuBLASLt applies the scales in this mode.
constexpr bool isNative(ScaleMode mode) {
  return mode >= ScaleMode::Scalar && mode <= ScaleMode::Mx;
}
/// Returns the first version of cuBLASLt with this mode, such as 120900, or 0 if all have it.
std::size_t firstVersionWith(ScaleMode mode);

/// How a GEMM is run, whatever its sizes.
struct GemmMethod {
  ScaleMode mode;
  /// Whether the library writes the result itself, with any bias and accumulation. Otherwise it
  /// writes an f32 product, which a pass takes to the result.
  bool isDirect;
  auto operator<=>(const GemmMethod &) const = default;
};

/// Returns the methods that should work with a version of cuBLASLt such as 130100, fastest first.
/// The last one takes a GEMM of any size.
std::vector<GemmMethod> methodsFor(const GemmShape &shape, const TargetInfo &target,
                                   std::size_t cublasLtVersion = SIZE_MAX);

/// Returns the size of the workspace that NVIDIA advises giving to cuBLASLt.
inline std::size_t libraryBytesFor(const TargetInfo &target) {
  return (target.capability < 90 ? 4 : 32) << 20;
}

} // namespace f8c
