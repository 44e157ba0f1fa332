#include "lib/plan/Cost.h"

namespace f8c {
namespace {

bool exitsAtOnce(const Plan &plan, const Step &step) {
  const auto *dispatch = step.as<Dispatch>();
  return dispatch && plan.kernels[dispatch->kernel].guarded;
}

} // namespace

double bytesOf(const Plan &plan, const Step &step, const StepPart::Access &access,
               const Dims &dims) {
  if (exitsAtOnce(plan, step))
    return 0;
  return static_cast<double>(plan.buffers[access.buffer].bytesAt(dims)) * access.coverage;
}

Cost fixedCostOf(const Plan &plan, const Step &step, const StepPart &part, const Dims &dims) {
  Cost cost;
  for (const StepPart::Access &read : part.reads)
    cost.bytes += bytesOf(plan, step, read, dims);
  if (const auto *gemm = step.as<Gemm>()) {
    GemmShape shape = plan.shapeOf(*gemm, dims);
    if (gemm->groups)
      (gemm->groupsDepth ? shape.k : shape.m) = plan.groupedRowsOf(*gemm, dims);
    cost.flops = 2 * static_cast<double>(shape.m) * static_cast<double>(shape.n) *
                 static_cast<double>(shape.k);
  } else if (const auto *dispatch = step.as<Dispatch>(); dispatch && !exitsAtOnce(plan, step)) {
    cost.flops =
        static_cast<double>(dispatch->rowsOf(part, dims)) * static_cast<double>(part.flopsPerRow);
  }
  return cost;
}

Cost costOf(const Plan &plan, const Step &step, const Dims &dims, const WriteMask &mask) {
  Cost cost;
  for (std::size_t position = 0; const StepPart &part : step.parts()) {
    bool runs = false;
    for (const StepPart::Access &write : part.writes)
      if ((mask.empty() || mask[position++]) && plan.buffers[write.buffer].role != Role::Null) {
        cost.bytes += bytesOf(plan, step, write, dims);
        runs = true;
      }
    if (runs)
      cost += fixedCostOf(plan, step, part, dims);
  }
  return cost;
}

} // namespace f8c
