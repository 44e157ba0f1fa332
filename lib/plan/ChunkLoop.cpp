#include "lib/plan/ChunkLoop.h"

#include "lib/plan/Plan.h"

namespace f8c {

std::optional<std::uint32_t> findLoop(const Plan &plan, const Buffer &buffer) {
  for (std::uint32_t index = 0; index < plan.loops.size(); ++index)
    for (const Extent *extent : {&buffer.rows, &buffer.columns})
      if (std::ranges::count(extent->dims, plan.loops[index].dim) > 0)
        return index;
  return std::nullopt;
}

std::optional<std::uint32_t> findLoop(const Plan &plan, const Step &step) {
  for (const StepPart &part : step.parts())
    for (const auto *accesses : {&part.reads, &part.writes})
      for (const StepPart::Access &access : *accesses)
        if (const std::optional<std::uint32_t> loop = findLoop(plan, plan.buffers[access.buffer]))
          return loop;
  return std::nullopt;
}

void linkLoops(Plan &plan) {
  if (plan.loops.empty())
    return;
  for (BufferId id = 0; id < plan.buffers.size(); ++id)
    if (const auto loop = findLoop(plan, plan.buffers[id]); loop && plan.buffers[id].whole)
      plan.loops[*loop].chunks.push_back(id);

  for (Step &step : plan.steps) {
    step.loop = findLoop(plan, step);
    if (!step.loop)
      continue;
    ChunkLoop &loop = plan.loops[*step.loop];
    if (const auto *gemm = step.as<Gemm>(); gemm && !findLoop(plan, plan.buffers[gemm->result]))
      loop.sums.push_back(gemm->result);
    for (const StepPart &part : step.parts())
      for (const StepPart::Access &write : part.writes)
        if (plan.buffers[write.buffer].zeroed)
          loop.amaxes.push_back(write.buffer);
  }
}

std::vector<Runs> runsOf(const Plan &plan, const Step &step, const Dims &dims) {
  if (!step.loop)
    return {{dims, 1}};
  const ChunkLoop &loop = plan.loops[*step.loop];
  const std::int64_t rows = loop.rows.at(dims);
  std::vector<Runs> runs;
  auto add = [&](std::int64_t each, std::int64_t count) {
    runs.push_back({dims, count});
    runs.back().dims[loop.dim] = each;
  };
  if (rows >= loop.chunk)
    add(loop.chunk, rows / loop.chunk);
  if (rows % loop.chunk != 0 || rows == 0)
    add(rows % loop.chunk, 1);
  return runs;
}

} // namespace f8c
