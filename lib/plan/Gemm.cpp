#include "lib/plan/Gemm.h"

#include "lib/support/Shape.h"

namespace f8c {
namespace {

ScaleLayout gridOf(const format::ScalesT *scales) {
  if (!scales)
    return {};
  return {scales->rows,     scales->depth, scales->padding,
          scales->by_depth, scales->tiled, scales->powers_of_two};
}

} // namespace

GemmShape unsizedGemmOf(const format::PlanT &plan, const format::StepT &step) {
  const format::GemmT &work = *step.work.AsGemm();
  const format::BufferT &lhs = *plan.buffers[step.reads[0]];
  return {.m = 0,
          .n = 0,
          .k = 0,
          .lhs = typeOf(lhs),
          .rhs = typeOf(*plan.buffers[step.reads[1]]),
          .result = typeOf(*plan.buffers[step.writes[0]]),
          .transposedLhs = work.transposed_lhs,
          .transposedRhs = work.transposed_rhs,
          .bias = work.bias,
          .fastAccum = work.fast_accum,
          .lhsScales = gridOf(work.lhs_scales.get()),
          .rhsScales = gridOf(work.rhs_scales.get()),
          .padding = lhs.padding};
}

GemmShape gemmShapeOf(const format::PlanT &plan, const format::StepT &step, const Dims &dims,
                      bool accumulate) {
  const format::GemmT &work = *step.work.AsGemm();
  const format::BufferT &result = *plan.buffers[step.writes[0]];
  const format::BufferT &lhs = *plan.buffers[step.reads[0]];
  GemmShape shape = unsizedGemmOf(plan, step);
  shape.m = evaluate(*result.rows, dims);
  shape.n = evaluate(*result.columns, dims);
  const format::ExtentT &depth = work.transposed_lhs ? *lhs.rows : *lhs.columns;
  shape.k = evaluate(depth, dims);
  shape.dynamicM = !result.rows->dims.empty();
  shape.dynamicK = !depth.dims.empty();
  shape.accumulate = accumulate;
  if (const format::TunedT *tuned = work.tuned.get();
      tuned && tuned->m == shape.m && tuned->n == shape.n && tuned->k == shape.k)
    shape.algorithm = {tuned->library, tuned->algorithm};
  return shape;
}

} // namespace f8c
