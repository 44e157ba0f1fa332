#include "lib/target/GemmMethod.h"

#include "lib/numerics/NumberFormat.h"

#include <array>
#include <optional>

namespace f8c {
namespace {

/// Returns the mode in which cuBLASLt applies the scales of a float8 GEMM, if it has one.
std::optional<ScaleMode> nativeModeOf(const GemmShape &shape, const TargetInfo &target,
                                      std::size_t version) {
  const bool hasHopperModes =
      target.hasHopperScaleModes() && version >= firstVersionWith(ScaleMode::Blocks128);
  const bool hasMx = target.hasMxScaleMode() && version >= firstVersionWith(ScaleMode::Mx);
  const ScaleLayout &lhs = shape.lhsScales, &rhs = shape.rhsScales;
  auto onlyIf = [](bool holds, ScaleMode mode) {
    return holds ? std::optional(mode) : std::nullopt;
  };
  if (lhs.tiled || rhs.tiled)
    return onlyIf(hasMx && lhs.tiled && rhs.tiled, ScaleMode::Mx);
  if (lhs.hasBlocks())
    return onlyIf(hasHopperModes, ScaleMode::Blocks128);
  if (lhs.rows == 0 && rhs.rows == 0)
    return onlyIf(target.isGpu(), ScaleMode::Scalar);
  // A row whose scale is a power of two is a run of MX blocks that all have that scale.
  if (hasMx && lhs.powersOfTwo && rhs.powersOfTwo && shape.padding % gpuBlockPadding == 0)
    return ScaleMode::Mx;
  return onlyIf(hasHopperModes, ScaleMode::OuterVector);
}

/// Whether the library can take operands of this type to the result, with its bias.
bool canWrite(DType operands, const GemmShape &shape) {
  // Beside an f32 result of narrower operands, the library wants a 16-bit bias.
  if (shape.result == DType::F32 && operands != DType::F32)
    return !shape.bias;
  return isFloat8(operands) || shape.result == operands;
}

} // namespace

std::string_view nameOf(ScaleMode mode) {
  constexpr std::array names = {"none", "scalar",        "outer_vec",     "block128",
                                "mx",   "scale_product", "widen_operands"};
  return names.at(static_cast<std::size_t>(mode));
}

std::size_t firstVersionWith(ScaleMode mode) {
  if (mode == ScaleMode::OuterVector || mode == ScaleMode::Blocks128)
    return 120900;
  return mode == ScaleMode::Mx ? 120800 : 0;
}

std::vector<GemmMethod> methodsFor(const GemmShape &shape, const TargetInfo &target,
                                   std::size_t cublasLtVersion) {
  std::vector<GemmMethod> methods;
  auto add = [&](ScaleMode mode, bool mayBeDirect) {
    if (mayBeDirect)
      methods.push_back({.mode = mode, .isDirect = true});
    methods.push_back({.mode = mode, .isDirect = false});
  };
  if (!isFloat8(shape.lhs)) {
    add(ScaleMode::None, canWrite(shape.lhs, shape));
    return methods;
  }
  if (const auto native = nativeModeOf(shape, target, cublasLtVersion))
    add(*native, canWrite(shape.lhs, shape));
  const bool hasBlocks = shape.lhsScales.hasBlocks();
  if (!hasBlocks)
    add(ScaleMode::ScaleProduct, /*mayBeDirect=*/false);
  add(ScaleMode::WidenOperands, hasBlocks && canWrite(DType::BF16, shape));
  return methods;
}

} // namespace f8c
