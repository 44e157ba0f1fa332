#include "lib/GemmRoute.h"

#include "lib/Formats.h"
#include "lib/Shape.h"

#include <utility>

namespace f8c {
namespace {

bool canWrite(const GemmShape &call) {
  const bool widens = call.result == DType::F32 && call.lhs != DType::F32;
  // Beside an f32 result the library wants a 16-bit bias.
  return widens ? !call.bias : isFloat8(call.lhs) || call.result == call.lhs;
}

} // namespace

// The library gets as much workspace as NVIDIA advises.
GemmRoute::GemmRoute(const GemmShape &shape, std::string_view target, std::size_t cublasLtVersion)
    : mode(chooseScaleMode(shape, target, cublasLtVersion)), call(shape),
      libraryBytes((target == "sm_89" ? 4 : 32) << 20), bytes(libraryBytes) {
  auto place = [&](DType type, const Shape &sizes) {
    return std::exchange(bytes, bytes + aligned(byteSize(type, sizes)));
  };
  if (mode != ScaleMode::None)
    call.k = roundUp(shape.k, shape.lhsScales.hasBlocks() ? gpuBlockPadding : gpuPadding);
  if (mode == ScaleMode::WidenOperands) {
    call.lhs = call.rhs = DType::BF16;
    wideLhs = place(call.lhs, {call.m, call.k});
    wideRhs = place(call.rhs, {call.n, call.k});
  } else if (mode != ScaleMode::None) {
    call.n = roundUp(shape.n, gpuPadding);
    // This mode takes the number of rows as the stride of their scales, which are padded.
    call.m = mode == ScaleMode::Blocks128 ? roundUp(shape.m, gpuPadding) : shape.m;
  }
  if (mode == ScaleMode::OuterVector && shape.lhsScales.rows != shape.rhsScales.rows)
    repeated = place(DType::F32, {shape.lhsScales.rows == 0 ? call.m : call.n});
  call.fastAccum &= !shape.lhsScales.hasBlocks();

  if (canWrite(call) && call.m == shape.m && call.n == shape.n && mode != ScaleMode::ScaleProduct)
    return;
  product = place(DType::F32, {call.m, call.n});
  call.result = DType::F32;
  call.bias = call.accumulate = false;
}

} // namespace f8c
