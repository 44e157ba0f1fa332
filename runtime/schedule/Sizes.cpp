#include "runtime/schedule/Sizes.h"

#include "lib/support/Shape.h"

namespace f8c::runtime {
namespace {

std::size_t workspaceOf(const format::PlanT &plan, const format::StepT &step,
                        const Extents &extents, const WorkspaceRule &rule) {
  auto bytesFor = [&](const Dims &dims) -> std::size_t {
    const bool mayAdd = plan.buffers[step.writes[0]]->role == format::Role::Gradient;
    const GemmShape shape = gemmShapeOf(plan, step, dims);
    if (shape.isEmpty())
      return 0;
    return std::max(rule(shape), mayAdd ? rule(gemmShapeOf(plan, step, dims, true)) : 0);
  };
  std::size_t bytes = bytesFor(extents.dims);
  if (!extents.capacity)
    return bytes;
  bytes = std::max(bytes, bytesFor(*extents.capacity));
  // Under block scales, a size that has to be padded may take more than a larger one that does not.
  if (!gemmShapeOf(plan, step, extents.dims).lhsScales.hasBlocks())
    return bytes;
  Dims ragged = *extents.capacity;
  for (std::int64_t &size : ragged)
    size -= size > 1 ? 1 : 0;
  return std::max(bytes, bytesFor(ragged));
}

} // namespace

Sizes::Sizes(const Flow &flow, const Extents &extents, const WorkspaceRule &rule, bool isTraining) {
  ofBuffers.reserve(flow.bufferCount());
  for (const auto &buffer : flow.plan.buffers)
    ofBuffers.push_back(
        aligned(std::max(byteSize(*buffer, extents.dims),
                         extents.capacity ? byteSize(*buffer, *extents.capacity) : 0)));
  ofWorkspaces.reserve(flow.plan.steps.size());
  for (const auto &step : flow.plan.steps) {
    const bool runs = step->work.AsGemm() && (isTraining || step->phase == format::Phase::Forward);
    ofWorkspaces.push_back(runs ? aligned(workspaceOf(flow.plan, *step, extents, rule)) : 0);
  }
}

} // namespace f8c::runtime
