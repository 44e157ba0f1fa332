#include "runtime/schedule/Sizes.h"

#include "lib/support/Shape.h"

namespace f8c::runtime {
namespace {

std::size_t workspaceOf(const Plan &plan, const Gemm &gemm, const CallSize &size,
                        const GemmRules &rules) {
  auto bytesFor = [&](const Dims &dims) -> std::size_t {
    if (gemm.groups)
      return groupWorkspaceOf(plan, gemm, dims, rules.workspaceOf);
    GemmShape shape = plan.shapeOf(gemm, dims);
    if (shape.isEmpty())
      return 0;
    const std::size_t bytes = rules.workspaceOf(shape);
    shape.accumulate = plan.buffers[gemm.result].role == Role::Gradient;
    return std::max(bytes, shape.accumulate ? rules.workspaceOf(shape) : 0);
  };
  std::size_t bytes = bytesFor(size.dims);
  if (!size.capacity)
    return bytes;
  bytes = std::max(bytes, bytesFor(*size.capacity));
  // Under block scales, a size that has to be padded may take more than a larger one that does not.
  if (!gemm.lhs.layout.hasBlocks())
    return bytes;
  Dims ragged = *size.capacity;
  for (std::int64_t &size : ragged)
    size -= size > 1 ? 1 : 0;
  return std::max(bytes, bytesFor(ragged));
}

} // namespace

Sizes::Sizes(const DependencyGraph &graph, const CallSize &size, const GemmRules &rules,
             bool isTraining) {
  ofBuffers.reserve(graph.bufferCount());
  for (const Buffer &buffer : graph.plan.buffers)
    ofBuffers.push_back(aligned(
        std::max(buffer.bytesAt(size.dims), size.capacity ? buffer.bytesAt(*size.capacity) : 0)));
  ofWorkspaces.reserve(graph.plan.steps.size());
  for (const Step &step : graph.plan.steps) {
    const bool runs = step.as<Gemm>() && (isTraining || step.phase == Phase::Forward);
    ofWorkspaces.push_back(runs ? aligned(workspaceOf(graph.plan, *step.as<Gemm>(), size, rules))
                                : 0);
  }
}

} // namespace f8c::runtime
