#include "runtime/shard/ShardedPlan.h"

#include "lib/support/Shape.h"
#include "runtime/schedule/Order.h"

#include <fmt/format.h>

#include <algorithm>

namespace f8c::runtime {
namespace {

using format::Role;

/// The buffers that the parts in a pass read.
BufferSet readsOf(const Flow &flow, const Pass &pass) {
  BufferSet reads(flow.bufferCount());
  for (const Task &task : pass.tasks)
    forEachPart(flow, pass, task, [&](std::uint32_t index) {
      const Flow::Part &part = flow.parts[index];
      for (std::uint32_t read = part.firstRead; read < part.endRead; ++read)
        reads[flow.stepOf(part).reads[read]] = true;
    });
  return reads;
}

} // namespace

ShardedPlan::ShardedPlan(const format::TargetT &original, int rank, int size,
                         const ShardingOptions &options)
    : size(size), options(options), whole(original),
      weights(findWeights(whole, rank, size, options.keepWeights)) {
  target.name = original.name;
  target.plan = std::make_unique<format::PlanT>(*original.plan);
  for (const auto &kernel : original.kernels)
    target.kernels.push_back(std::make_unique<format::KernelT>(*kernel));

  for (std::size_t index = 0; index < weights.size(); ++index) {
    const Weight &weight = weights[index];
    std::vector<std::int64_t> &shape = target.plan->buffers[weight.parameter]->shape;
    shape.resize(std::max<std::size_t>(shape.size(), 1));
    shape.front() = weight.ownRows;
    addAmaxes(index);
    removeCasts(weight);
    if (const std::optional<BufferId> id =
            findPartner(whole.plan, weight.parameter, Role::Gradient))
      addGradient(index, *id);
  }
}

// Kernels take pointers that are aligned to 16 bytes.
std::size_t ShardedPlan::addSlots(std::int64_t count) {
  return std::exchange(slotCount, slotCount + roundUp(count, 4));
}

void ShardedPlan::addAmaxes(std::size_t index) {
  Weight &weight = weights[index];
  auto measure = [&](std::int64_t first, std::int64_t end, std::int64_t blockColumns,
                     std::size_t slot) {
    first = std::max(first, weight.firstRow);
    end = std::min(end, weight.firstRow + weight.ownRows);
    if (first < end)
      measures.push_back({index, first - weight.firstRow, end - first, blockColumns, slot});
  };
  for (const BufferId id : weight.amaxes) {
    const std::int64_t count = whole.plan.buffers[id]->columns->factor;
    measure(0, weight.rows, count == 1 ? 0 : 1, slots[id] = addSlots(count));
  }
  for (Form &form : weight.forms) {
    const std::int64_t across = weight.blocksAcross(form);
    form.cutSlot = addSlots(std::ssize(form.cutBlocks) * across);
    for (std::size_t slot = form.cutSlot; const std::int64_t block : form.cutBlocks)
      measure(block * form.blockRows, (block + 1) * form.blockRows, form.blockColumns,
              std::exchange(slot, slot + across));
  }
}

void ShardedPlan::removeCasts(const Weight &weight) {
  for (const std::uint32_t part : weight.parts)
    for (std::uint32_t index = whole.parts[part].begin; index < whole.parts[part].end; ++index) {
      const Flow::Write &write = whole.writes[index];
      if (whole.roleOf(write.buffer) != Role::Record) {
        target.plan->buffers[write.buffer]->role = Role::Gathered;
        continue;
      }
      for (const BufferId source : write.sources)
        if (slots.contains(source) && whole.plan.buffers[source]->columns->factor == 1)
          records.emplace_back(write.buffer, slots[source]);
    }
}

// A GEMM writes the type that is reduced, which saves a pass and a rounding.
void ShardedPlan::addGradient(std::size_t index, BufferId id) {
  format::PlanT &plan = *target.plan;
  const Weight &weight = weights[index];
  plan.buffers[id]->shape = plan.buffers[weight.parameter]->shape;
  BufferId written = id;
  for (const auto &step : plan.steps)
    if (step->work.AsGemm() && step->writes.front() == id) {
      written = step->writes.front() = plan.buffers.size();
      plan.buffers.push_back(std::make_unique<format::BufferT>(*plan.buffers[id]));
      plan.buffers.back()->type = static_cast<format::Type>(options.reduceType);
    }

  auto take = [&](std::size_t bytes) {
    return std::exchange(gradientBytes, gradientBytes + aligned(bytes));
  };
  const Shape shard = {weight.shardRows, weight.columns};
  const std::size_t shardBytes = byteSize(options.reduceType, shard);
  // Once they are sent, the sums' memory serves to pack a strided gradient.
  const std::size_t sumsAt =
      take(std::max(shardBytes * size, byteSize(typeOf(*plan.buffers[id]), shard)));
  const bool writesSums = typeOf(*plan.buffers[written]) == options.reduceType;
  reduces.push_back({index, written, writesSums ? sumsAt : take(byteSize(*plan.buffers[id], {})),
                     sumsAt, take(shardBytes)});
}

const Gather &ShardedPlan::gatherOf(const BufferSet &wanted) {
  BufferSet key(whole.bufferCount());
  for (const Weight &weight : weights) {
    key[weight.parameter] = weight.forms.empty() && wanted[weight.parameter];
    for (const Form &form : weight.forms)
      key[form.matrix] = wanted[form.matrix];
  }
  return gathers.try_emplace(key, *this, key).first->second;
}

const Gather &ShardedPlan::forwardGather() {
  if (options.keepWeights)
    return backwardGather(Checkpoint::None, /*hasBudget=*/true);
  if (!forward) {
    const Flow flow(target);
    forward =
        &gatherOf(readsOf(flow, orderTraining(flow, flow.allowedBy(Checkpoint::None)).forward));
  }
  return *forward;
}

const Gather &ShardedPlan::backwardGather(Checkpoint policy, bool hasBudget) {
  const bool takesAll = hasBudget || options.keepWeights;
  const Gather *&known = takesAll ? backward.back() : backward.at(static_cast<std::size_t>(policy));
  if (!known && takesAll) {
    known = &gatherOf(BufferSet(whole.bufferCount(), true));
  } else if (!known) {
    const Flow flow(target, Sharing::NoMatrices);
    known = &gatherOf(readsOf(flow, orderTraining(flow, flow.allowedBy(policy)).backward));
  }
  return *known;
}

std::pair<std::size_t, std::size_t> ShardedPlan::largestGather(Checkpoint policy, bool hasBudget) {
  forwardGather();
  backwardGather(policy, hasBudget);
  std::size_t held = 0, inTransit = 0;
  for (const auto &[wanted, gather] : gathers) {
    held = std::max(held, gather.heldBytes);
    inTransit = std::max(inTransit, gather.transitBytes);
  }
  return {held, inTransit};
}

std::vector<WideGather> ShardedPlan::wideGathers() const {
  std::vector<WideGather> found;
  for (const Weight &weight : weights)
    if (!weight.whyWide.empty())
      found.push_back({whole.plan.buffers[weight.parameter]->name, weight.whyWide});
  return found;
}

std::size_t ShardedPlan::countDelayedCasts() const {
  return std::ranges::count_if(whole.plan.buffers, [](const auto &buffer) {
    return buffer->role == Role::History && !buffer->only_guesses;
  });
}

std::string ShardedPlan::describe() const {
  std::string text;
  for (const Weight &weight : weights) {
    const format::BufferT &buffer = *whole.plan.buffers[weight.parameter];
    text += fmt::format("has a {} {} {}", nameOf(weight.type), toString(shapeOf(buffer, {})),
                        f8c::describe(buffer));
    for (const Form &form : weight.forms)
      if (!form.twin)
        text +=
            fmt::format(" that it sends as {} bytes of {} and {} of scales",
                        weight.matrixBytes(whole.plan, form),
                        nameOf(typeOf(*whole.plan.buffers[form.matrix])), weight.scaleBytes(form));
    text += '\n';
  }
  return text;
}

} // namespace f8c::runtime
