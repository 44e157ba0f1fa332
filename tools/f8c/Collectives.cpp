#include "tools/f8c/Collectives.h"

#include "lib/support/Shape.h"

#include <fmt/format.h>

#include <algorithm>

namespace f8c::cli {

using namespace runtime;

void Collectives::addKernel(std::string_view phase, std::string name, std::size_t bytes) {
  steps.push_back({phase, "kernel", std::move(name), static_cast<std::int64_t>(bytes)});
}

// In a ring, each rank passes on the part of every other one.
void Collectives::addExchange(std::string_view phase, std::string name, std::size_t part) {
  const auto bytes = static_cast<std::int64_t>(part);
  steps.push_back({phase, "collective", std::move(name), bytes * (sharded.size + 1)});
  steps.back().sentBytes = bytes * (sharded.size - 1);
}

void Collectives::addAllReduce(std::string_view phase, std::string_view what, std::size_t count) {
  const auto bytes = static_cast<std::int64_t>(count * sizeof(float));
  steps.push_back({phase, "collective", fmt::format("all_reduce {}", what), 2 * bytes});
  steps.back().sentBytes = ceilDiv(2 * bytes * (sharded.size - 1), sharded.size);
}

std::string Collectives::nameOf(std::size_t weight) const {
  return sharded.whole.plan.buffers[sharded.weights[weight].parameter]->name;
}

void Collectives::addAmaxes() {
  if (sharded.slotCount == 0)
    return;
  std::size_t bytes = sharded.slotCount * sizeof(float);
  for (const ShardedPlan::Measure &part : sharded.measures) {
    const Weight &weight = sharded.weights[part.weight];
    bytes += byteSize(weight.type, {part.rows, weight.columns});
  }
  addKernel("forward", "measure_shards", bytes);
  addAllReduce("forward", "amaxes of the weights", sharded.slotCount);
}

void Collectives::addStep(std::string_view phase, const Gather::Step &step) {
  if (const auto *stage = std::get_if<Gather::Stage>(&step.work)) {
    const Weight &weight = sharded.weights[stage->weight];
    if (const std::size_t own = byteSize(weight.type, {weight.ownRows, weight.columns});
        own != step.to.bytes)
      addKernel(phase, "pad_shard", own + step.to.bytes);
  } else if (const auto *cast = std::get_if<Gather::Cast>(&step.work)) {
    compiler::StepReport &report = steps.emplace_back(*std::ranges::find(
        explanation.steps, std::optional<std::size_t>(cast->step), &compiler::StepReport::step));
    const format::LaunchT &launch = *sharded.whole.plan.steps[cast->step]->work.AsLaunch();
    report = {phase, "kernel", report.name + " of shards", 0, 0, report.ops};
    if (sharded.target.kernels[launch.kernel]->guarded)
      return;
    for (const Gather::Place &place : cast->refs)
      report.bytes += static_cast<std::int64_t>(place.bytes);
    for (std::size_t part = 0; part < launch.parts.size(); ++part)
      report.flops += cast->rowsOfParts[part] * launch.parts[part]->row_flops;
  } else if (!std::holds_alternative<Gather::Zero>(step.work)) {
    constexpr std::array names = {"", "", "spread_amaxes", "", "copy", "transpose", "place_scales"};
    addKernel(phase, names.at(step.work.index()), step.to.bytes + step.from.bytes);
  }
}

void Collectives::addGather(std::string_view phase, const Gather &gather) {
  for (const Gather::Step &step : gather.before)
    addStep(phase, step);
  for (const auto &[to, from, index, form, isScales] : gather.allGathers) {
    const DType type =
        form ? typeOf(*sharded.whole.plan.buffers[form->matrix]) : sharded.weights[index].type;
    addExchange(
        phase,
        fmt::format("all_gather {} {}", nameOf(index), isScales ? "scales" : f8c::nameOf(type)),
        from.bytes);
    if (!form)
      steps.back().whyWide = sharded.weights[index].whyWide;
  }
  for (const Gather::Step &step : gather.after)
    addStep(phase, step);
}

void Collectives::addReduction() {
  const format::PlanT &plan = *sharded.target.plan;
  const DType type = sharded.options.reduceType;
  for (const ShardedPlan::Reduce &way : sharded.reduces) {
    const Weight &weight = sharded.weights[way.weight];
    if (way.writtenAt != way.sumsAt)
      addKernel("backward", "convert_gradient",
                byteSize(*plan.buffers[way.written], {}) +
                    byteSize(type, {weight.rows, weight.columns}));
    addExchange("backward",
                fmt::format("reduce_scatter {} {}", nameOf(way.weight), f8c::nameOf(type)),
                byteSize(type, {weight.shardRows, weight.columns}));
    const BufferId gradient =
        findPartner(plan, weight.parameter, format::Role::Gradient).value_or(0);
    addKernel("backward", "finish_gradient",
              (sizeOf(type) + sizeOf(typeOf(*plan.buffers[gradient]))) * weight.ownRows *
                  weight.columns);
  }
}

void Collectives::addRecords() {
  if (const std::size_t count = sharded.countDelayedCasts())
    addAllReduce("update", "amaxes of the delayed casts", count);
}

} // namespace f8c::cli
