#include "runtime/hal/cpu/Gemm.h"

#include "lib/numerics/Formats.h"
#include "lib/support/Fail.h"
#include "lib/support/Shape.h"
#include "runtime/hal/cpu/Finish.h"
#include "runtime/hal/cpu/Widen.h"

#include <cfloat>
#include <cmath>

namespace f8c::runtime::cpu {
namespace {

bool multipliesBF16() { return uses(dnnl::cpu_isa::avx512_core_bf16); }

/// Rewrites power-of-two row scales as block scales, with one block for each row. Block scales are
/// applied during widening, where they cost least and a power of two is exact. The caller must
/// first rule out `rowsCouldOverflow`.
GemmShape withRowsAsBlocks(GemmShape shape) {
  auto qualifies = [](const ScaleLayout &grid) {
    return grid.rows == 1 && !grid.hasBlocks() && grid.powersOfTwo;
  };
  if (qualifies(shape.lhsScales) && qualifies(shape.rhsScales))
    shape.lhsScales =
        shape.rhsScales = {.rows = 1, .depth = std::int64_t{1} << 40, .powersOfTwo = true};
  return shape;
}

bool rowsCouldOverflow(const GemmShape &shape, const GemmOperands &operands) {
  auto isHuge = [](const ScaleLayout &grid, const float *inverses, std::int64_t rows) {
    return grid.rows == 1 && !grid.hasBlocks() &&
           std::any_of(inverses, inverses + rows, [](float inverse) { return inverse > 0x1p32F; });
  };
  return isHuge(shape.lhsScales, operands.lhsInverse, shape.m) ||
         isHuge(shape.rhsScales, operands.rhsInverse, shape.n);
}

/// Splits `a * b` into two factors of similar magnitude, the second a power of two. The product of
/// two inverse scales may not fit an f32, so it cannot be applied as one factor.
std::array<float, 2> splitProduct(float a, float b) {
  const double product = double{a} * b;
  if (!std::isnormal(product))
    return {a, b};
  // Past these limits, every sum but 0 overflows anyway.
  const double half = std::ldexp(1.0, std::min(std::ilogb(product) / 2, 127));
  return {static_cast<float>(std::min<double>(product / half, FLT_MAX)), static_cast<float>(half)};
}

/// The lowering of a GEMM to a oneDNN matmul.
struct Route {
  MatmulShape matmul;
  /// Whether the matmul writes the final result, so that no epilogue follows.
  bool finishes;
  /// Offsets in the workspace. An empty one means that the caller's buffer is used directly.
  std::optional<std::size_t> lhs = {}, rhs = {}, product = {};
  std::size_t bytes = 0;
};

Route routeOf(const GemmShape &shape) {
  const bool scalesFitBF16 =
      !shape.lhsScales.hasBlocks() || (shape.lhsScales.powersOfTwo && shape.rhsScales.powersOfTwo);
  // oneDNN's AMX kernels step over several rows with a 32-bit offset, which long rows overflow.
  const bool rowsAreNear =
      std::max({shape.n, shape.k, shape.transposedLhs ? shape.m : 0}) < 1 << 23;
  const bool inBF16 = multipliesBF16() && scalesFitBF16 && rowsAreNear &&
                      (isFloat8(shape.lhs) || shape.lhs == DType::BF16);
  const DType type = inBF16 ? DType::BF16 : DType::F32;

  // Where oneDNN can scale and round at full speed, the product never goes to memory.
  const bool isScaled = isFloat8(shape.lhs) && !shape.lhsScales.hasBlocks();
  const bool finishes = inBF16 && shape.result == DType::BF16 && !shape.bias && !shape.accumulate &&
                        (!isScaled || (shape.lhsScales.rows == 0 && shape.rhsScales.rows == 0));
  // Widening into the layout that oneDNN would choose saves it a copy.
  const bool offersPanels = isFloat8(shape.rhs) && uses(dnnl::cpu_isa::avx512_core);
  Route route{{.m = shape.m,
               .n = shape.n,
               .k = shape.k,
               .operands = type,
               .result = finishes ? DType::BF16 : DType::F32,
               .transposedLhs = shape.transposedLhs,
               .transposedRhs = shape.transposedRhs,
               .takesFactors = finishes && isScaled,
               .offersPanels = offersPanels},
              finishes};

  auto reserve = [&](DType of, std::int64_t rows, std::int64_t columns) {
    const std::size_t offset = aligned(route.bytes);
    route.bytes = offset + (sizeOf(of) * rows * columns);
    return offset;
  };
  if (shape.lhs != type)
    route.lhs = reserve(type, shape.m, shape.k);
  if (shape.rhs != type)
    route.rhs = offersPanels
                    ? reserve(type, roundUp(shape.n, 64), roundUp(shape.k, inBF16 ? 32 : 16))
                    : reserve(type, shape.n, shape.k);
  if (!finishes && (shape.result != DType::F32 || shape.accumulate))
    route.product = reserve(DType::F32, shape.m, shape.n);
  return route;
}

} // namespace

std::size_t Gemm::workspaceBytes(const GemmShape &shape) {
  return std::max(routeOf(shape).bytes, routeOf(withRowsAsBlocks(shape)).bytes);
}

std::string Gemm::description() {
  const dnnl::version_t &version = *dnnl::version();
  return fmt::format("widened exactly to {}, in oneDNN {}.{}.{}", multipliesBF16() ? "bf16" : "f32",
                     version.major, version.minor, version.patch);
}

void Gemm::run(const GemmShape &given, const GemmOperands &operands) try {
  const GemmShape shape = rowsCouldOverflow(given, operands) ? given : withRowsAsBlocks(given);
  const Route route = routeOf(shape);
  const Matmuls::Plan plan =
      matmuls.plan(route.matmul, shape.dynamicM, shape.dynamicK, shape.isGroup);
  const DType type = route.matmul.operands;
  auto *workspace = static_cast<std::byte *>(operands.workspace);
  auto prepare = [&](const Operand &operand, std::optional<std::size_t> offset,
                     bool inPanels) -> const void * {
    if (!offset)
      return operand.data;
    void *wide = workspace + *offset;
    const std::size_t bytes = sizeOf(operand.type) + sizeOf(type);
    if (!operands.enters(GemmStage::Widen, operand.rows * operand.k * bytes))
      return wide;
    if (inPanels)
      widenToPanels(operand, wide, type);
    else
      (type == DType::BF16 ? widenToBF16 : widenToF32)(operand, wide);
    return wide;
  };
  const void *lhs =
      prepare({operands.lhs, shape.lhs, shape.m, shape.k, shape.lhsScales, operands.lhsInverse},
              route.lhs, false);
  const void *rhs =
      prepare({operands.rhs, shape.rhs, shape.n, shape.k, shape.rhsScales, operands.rhsInverse},
              route.rhs, plan.inPanels);
  void *product = route.product ? workspace + *route.product : operands.result;

  operands.enters(GemmStage::Multiply);
  matmuls.run(plan,
              {lhs, rhs, product,
               route.matmul.takesFactors ? splitProduct(*operands.lhsInverse, *operands.rhsInverse)
                                         : std::array{1.0F, 1.0F}});
  if (!route.finishes)
    finishGemm(shape, operands, static_cast<float *>(product));
} catch (const dnnl::error &error) {
  fail("oneDNN failed in a GEMM of {} x {} x {}: {}", given.m, given.n, given.k, error.what());
}

} // namespace f8c::runtime::cpu
