#pragma once

/// The ways to run a GEMM on cuBLASLt, with the passes that each needs around the library's call.
/// Nothing here needs a GPU, so `f8c explain` and the runtime share it.

#include "lib/plan/Gemm.h"

#include <optional>

namespace f8c {

/// Who applies the scales of a GEMM's operands.
enum class ScaleMode : std::uint8_t {
  /// The operands are not float8, and have none.
  None,
  /// cuBLASLt, in its modes SCALAR_32F, OUTER_VEC_32F, VEC128_32F with or without BLK128x128_32F,
  /// and VEC32_UE8M0.
  Scalar,
  OuterVector,
  Blocks128,
  Mx,
  /// The GEMM gives an f32 product, which is scaled as it is rounded.
  ScaleProduct,
  /// The operands are widened for a bf16 GEMM. Block scales are applied on the way, and any others
  /// to the product.
  WidenOperands,
};

/// As `f8c explain` and `f8c devices` spell it, such as "outer_vec".
std::string_view nameOf(ScaleMode mode);

/// The version of cuBLASLt that brought this mode, such as 120900, or 0 if every usable one has it.
std::size_t firstVersionWith(ScaleMode mode);

/// The part of a route that does not depend on the GEMM's sizes.
struct GemmMethod {
  ScaleMode mode;
  /// The library writes the result itself, with any bias and accumulation. Otherwise it writes an
  /// f32 product, which a pass takes to the result.
  bool isDirect;

  auto operator<=>(const GemmMethod &) const = default;
};

/// The methods that should work on a target such as "sm_90" with a version of cuBLASLt such as
/// 130100, fastest first. The sizes are not looked at, and the last method takes any.
std::vector<GemmMethod> methodsFor(const GemmShape &shape, std::string_view target,
                                   std::size_t cublasLtVersion = SIZE_MAX);

/// The workspace that NVIDIA advises giving to cuBLASLt.
std::size_t libraryBytesFor(std::string_view target);

/// A method at one size: the library's call, and offsets in the workspace for what the passes
/// around it write.
struct GemmRoute {
  /// Empty if the method is direct, but the library's result would be padded.
  static std::optional<GemmRoute> of(const GemmShape &shape, GemmMethod method,
                                     std::size_t libraryBytes);
  /// The first of `methodsFor` that takes this size. A GPU that refuses it runs a later one.
  static GemmRoute best(const GemmShape &shape, std::string_view target,
                        std::size_t cublasLtVersion = SIZE_MAX);

  /// Whether the library's call takes the scales.
  bool scalesInLibrary() const;
  /// Whether the pass over the product applies them.
  bool scalesProduct() const;

  /// One offset for each operand.
  struct Offsets {
    std::size_t lhs, rhs;
  };

  ScaleMode mode;
  /// What the library is asked for, with its sizes padded.
  GemmShape call;
  /// The workspace starts with the library's own part.
  std::size_t libraryBytes, bytes;
  /// The f32 product, unless the method is direct.
  std::optional<std::size_t> product = {};
  /// The operands in bf16, under `WidenOperands`.
  std::optional<Offsets> widened = {};
  /// Under `Mx`, row or tensor scales repeated for each block of 32.
  std::optional<Offsets> tiled = {};
  /// Under `OuterVector`, one operand's scalar repeated to match the other's vector.
  std::optional<std::size_t> repeated = {};
};

} // namespace f8c
