#include "runtime/schedule/Sizes.h"

#include "lib/support/Shape.h"

namespace f8c::runtime {
namespace {

std::size_t workspaceOf(const Plan &plan, const Step &step, const CallSize &size,
                        const GemmRules &rules) {
  const Gemm &gemm = *step.as<Gemm>();
  const bool mayAccumulate =
      plan.buffers[gemm.result].role == Role::Gradient ||
      (step.loop && std::ranges::count(plan.loops[*step.loop].sums, gemm.result) > 0);
  auto bytesOfRun = [&](const Dims &dims) -> std::size_t {
    if (gemm.groups)
      return groupWorkspaceOf(plan, gemm, dims, rules.workspaceOf);
    std::size_t bytes = 0;
    for (const bool accumulate : {false, mayAccumulate})
      if (GemmShape shape = plan.shapeOf(gemm, dims); !shape.isEmpty()) {
        shape.accumulate = accumulate;
        bytes = std::max(bytes, rules.workspaceOf(shape));
      }
    return bytes;
  };
  auto bytesFor = [&](const Dims &dims) {
    std::size_t bytes = 0;
    for (const Runs &runs : runsOf(plan, step, dims))
      bytes = std::max(bytes, bytesOfRun(runs.dims));
    return bytes;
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
  if (step.loop) {
    const ChunkLoop &loop = plan.loops[*step.loop];
    Dims lastChunk = *size.capacity;
    lastChunk[loop.dim] = std::max<std::int64_t>(loop.rowsAt(lastChunk) - 1, 1);
    bytes = std::max(bytes, bytesOfRun(lastChunk));
  }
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
    ofWorkspaces.push_back(runs ? aligned(workspaceOf(graph.plan, step, size, rules)) : 0);
  }
}

} // namespace f8c::runtime
