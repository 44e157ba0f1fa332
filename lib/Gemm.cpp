#include "lib/Gemm.h"

#include "lib/Formats.h"
#include "lib/Shape.h"

#include <charconv>

namespace f8c {
namespace {

ScaleGrid gridOf(const format::ScalesT *scales) {
  if (!scales)
    return {};
  return {scales->rows,     scales->depth, scales->padding,
          scales->by_depth, scales->tiled, scales->powers_of_two};
}

/// 0 for the CPU.
int capabilityOf(std::string_view target) {
  int capability = 0;
  if (target.starts_with("sm_"))
    std::from_chars(target.data() + 3, target.data() + target.size(), capability);
  return capability;
}

} // namespace

ScaleGrid::Strides ScaleGrid::stridesFor(std::int64_t count, std::int64_t k) const {
  if (!hasBlocks())
    return {rows, 0};
  if (byDepth)
    return {1, roundUp(ceilDiv(count, rows), padding)};
  return {roundUp(ceilDiv(k, depth), padding), 1};
}

GemmShape gemmShapeOf(const format::PlanT &plan, const format::StepT &step, const Dims &dims,
                      bool accumulate) {
  const format::GemmT &work = *step.work.AsGemm();
  const format::BufferT &result = *plan.buffers[step.writes[0]];
  const format::BufferT &lhs = *plan.buffers[step.reads[0]];
  GemmShape shape{.m = evaluate(*result.rows, dims),
                  .n = evaluate(*result.columns, dims),
                  .k = evaluate(work.transposed_lhs ? *lhs.rows : *lhs.columns, dims),
                  .lhs = typeOf(lhs),
                  .rhs = typeOf(*plan.buffers[step.reads[1]]),
                  .result = typeOf(result),
                  .transposedLhs = work.transposed_lhs,
                  .transposedRhs = work.transposed_rhs,
                  .bias = work.bias,
                  .fastAccum = work.fast_accum,
                  .accumulate = accumulate,
                  .lhsScales = gridOf(work.lhs_scales.get()),
                  .rhsScales = gridOf(work.rhs_scales.get())};
  if (const format::TunedT *tuned = work.tuned.get();
      tuned && tuned->m == shape.m && tuned->n == shape.n && tuned->k == shape.k)
    shape.algorithm = {tuned->library, tuned->algorithm};
  return shape;
}

ScaleMode chooseScaleMode(const GemmShape &shape, std::string_view target,
                          std::size_t cublasLtVersion) {
  if (!isFloat8(shape.lhs))
    return ScaleMode::None;
  const int capability = capabilityOf(target);
  const bool hasHopperModes = capability == 90 && cublasLtVersion >= 120900;
  const bool hasMx = capability >= 100 && cublasLtVersion >= 120800;
  const ScaleGrid &lhs = shape.lhsScales, &rhs = shape.rhsScales;
  if (lhs.tiled || rhs.tiled)
    return lhs.tiled && rhs.tiled && hasMx ? ScaleMode::Mx : ScaleMode::WidenOperands;
  if (lhs.hasBlocks())
    return hasHopperModes ? ScaleMode::Blocks128 : ScaleMode::WidenOperands;
  if (lhs.rows != 0 || rhs.rows != 0)
    return hasHopperModes ? ScaleMode::OuterVector : ScaleMode::ScaleProduct;
  return capability != 0 ? ScaleMode::Scalar : ScaleMode::ScaleProduct;
}

} // namespace f8c
