#include "lib/target/GemmRoute.h"

#include "lib/numerics/Formats.h"
#include "lib/support/Shape.h"

#include <array>
#include <charconv>
#include <utility>

namespace f8c {
namespace {

/// 0 for the CPU.
int capabilityOf(std::string_view target) {
  int capability = 0;
  if (target.starts_with("sm_"))
    std::from_chars(target.data() + 3, target.data() + target.size(), capability);
  return capability;
}

/// The mode in which cuBLASLt applies the scales of a float8 GEMM, if it has one.
std::optional<ScaleMode> nativeModeOf(const GemmShape &shape, int capability, std::size_t version) {
  const bool hasHopperModes = capability == 90 && version >= firstVersionWith(ScaleMode::Blocks128);
  const bool hasMx = capability >= 100 && version >= firstVersionWith(ScaleMode::Mx);
  const ScaleLayout &lhs = shape.lhsScales, &rhs = shape.rhsScales;
  auto onlyIf = [](bool holds, ScaleMode mode) {
    return holds ? std::optional(mode) : std::nullopt;
  };
  if (lhs.tiled || rhs.tiled)
    return onlyIf(hasMx && lhs.tiled && rhs.tiled, ScaleMode::Mx);
  if (lhs.hasBlocks())
    return onlyIf(hasHopperModes, ScaleMode::Blocks128);
  if (lhs.rows == 0 && rhs.rows == 0)
    return onlyIf(capability != 0, ScaleMode::Scalar);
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

std::vector<GemmMethod> methodsFor(const GemmShape &shape, std::string_view target,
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
  if (const auto native = nativeModeOf(shape, capabilityOf(target), cublasLtVersion))
    add(*native, canWrite(shape.lhs, shape));
  const bool hasBlocks = shape.lhsScales.hasBlocks();
  if (!hasBlocks)
    add(ScaleMode::ScaleProduct, /*mayBeDirect=*/false);
  add(ScaleMode::WidenOperands, hasBlocks && canWrite(DType::BF16, shape));
  return methods;
}

std::size_t libraryBytesFor(std::string_view target) { return (target == "sm_89" ? 4 : 32) << 20; }

std::optional<GemmRoute> GemmRoute::of(const GemmShape &shape, GemmMethod method,
                                       std::size_t libraryBytes) {
  const ScaleMode mode = method.mode;
  GemmRoute route{.mode = mode, .call = shape, .libraryBytes = libraryBytes, .bytes = libraryBytes};
  GemmShape &call = route.call;
  auto place = [&](std::size_t bytes) {
    return std::exchange(route.bytes, route.bytes + aligned(bytes));
  };
  if (mode != ScaleMode::None)
    call.k = roundUp(shape.k, std::max(shape.padding,
                                       shape.lhsScales.hasBlocks() ? gpuBlockPadding : gpuPadding));
  if (mode == ScaleMode::WidenOperands) {
    call.lhs = call.rhs = DType::BF16;
    route.widened = {.lhs = place(byteSize(call.lhs, {call.m, call.k})),
                     .rhs = place(byteSize(call.rhs, {call.n, call.k}))};
  } else if (mode != ScaleMode::None) {
    call.n = roundUp(shape.n, gpuPadding);
    // This mode takes the number of rows as the stride of their scales, which are padded.
    call.m = mode == ScaleMode::Blocks128 ? roundUp(shape.m, gpuPadding) : shape.m;
  }
  if (mode == ScaleMode::Mx && !shape.lhsScales.tiled)
    route.tiled = {.lhs = place(MxTiles::bytesFor(call.m, call.k)),
                   .rhs = place(MxTiles::bytesFor(call.n, call.k))};
  if (mode == ScaleMode::OuterVector && shape.lhsScales.rows != shape.rhsScales.rows)
    route.repeated = place(byteSize(DType::F32, {shape.lhsScales.rows == 0 ? call.m : call.n}));
  call.fastAccum &= isFloat8(call.lhs) && mode != ScaleMode::Blocks128 && mode != ScaleMode::Mx;

  if (method.isDirect)
    return call.m == shape.m && call.n == shape.n ? std::optional(route) : std::nullopt;
  route.product = place(byteSize(DType::F32, {call.m, call.n}));
  call.result = DType::F32;
  call.bias = call.accumulate = false;
  return route;
}

GemmRoute GemmRoute::best(const GemmShape &shape, std::string_view target,
                          std::size_t cublasLtVersion) {
  for (const GemmMethod method : methodsFor(shape, target, cublasLtVersion))
    if (const std::optional<GemmRoute> route = of(shape, method, libraryBytesFor(target)))
      return *route;
  std::abort(); // The last method takes any size.
}

bool GemmRoute::scalesInLibrary() const {
  return isFloat8(call.lhs) && mode != ScaleMode::ScaleProduct;
}

bool GemmRoute::scalesProduct() const {
  return mode == ScaleMode::ScaleProduct || (widened && !call.lhsScales.hasBlocks());
}

} // namespace f8c
