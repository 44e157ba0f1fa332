#include "runtime/fsdp/ShardedPlan.h"

#include "lib/plan/WeightCasts.h"
#include "lib/support/Shape.h"
#include "runtime/schedule/RematPlan.h"

#include <fmt/format.h>

#include <algorithm>

namespace f8c::runtime {
namespace {

/// Returns the buffers that a pass reads under a policy.
BufferSet readsOf(const DependencyGraph &graph, Checkpoint policy, Pass RematPlan::*which) {
  const Pass pass = planTraining(graph, graph.allowedBy(policy)).*which;
  BufferSet reads(graph.bufferCount());
  for (const std::uint32_t write : pass.writes)
    for (const StepPart::Access &read : graph.parts[graph.writes[write].part].reads)
      reads[read.buffer] = true;
  return reads;
}

/// Adds an item to the plan's last step, or to a new step if that is full.
void addMeasure(Plan &plan, const std::string &name, const builtin::Measure::Item &item) {
  auto items = [&]() -> auto & {
    return std::get<builtin::Measure>(std::get<Builtin>(plan.steps.back().work)).items;
  };
  if (plan.steps.empty() || items().size() == builtin::Measure::maxItems)
    plan.steps.push_back({Phase::Forward, name, builtin::Measure()});
  items().push_back(item);
}

} // namespace

ShardedPlan::ShardedPlan(const Plan &whole, int rank, int size, const ShardingOptions &options)
    : options(options), weights(shardWeights(whole, rank, size, options.keepWeights)) {
  std::vector<BufferId> castBuffers;
  for (std::size_t index = 0; index < weights.size(); ++index) {
    std::ranges::copy(weights[index].castBuffers, std::back_inserter(castBuffers));
    addMeasures(index, whole);
  }
  SplitPlan split = splitWeightCasts(whole, castBuffers);
  local = std::move(split.rest);
  blank = casts = std::move(split.casts);
  blank.steps.clear();
  blank.ranks = size;
  amaxes = blank.addExternal("amaxes", DType::F32, 1, static_cast<std::int64_t>(slotCount));
  for (const ShardedWeight &weight : weights) {
    shards.push_back(blank.addExternal(fmt::format("the shard of '{}'", weight.name), weight.type,
                                       weight.ownRows, weight.columns));
    std::vector<std::int64_t> &shape = local.buffers[weight.parameter].shape;
    shape.resize(std::max<std::size_t>(shape.size(), 1));
    shape.front() = weight.ownRows;
  }
  planRecords();
  planGradients();
}

// Kernels take pointers that are aligned to 16 bytes.
std::size_t ShardedPlan::addSlots(std::int64_t count) {
  return std::exchange(slotCount, slotCount + roundUp(count, 4));
}

void ShardedPlan::addMeasures(std::size_t index, const Plan &whole) {
  ShardedWeight &weight = weights[index];
  auto measure = [&](std::int64_t first, std::int64_t end, std::int64_t blockColumns,
                     std::size_t slot) {
    first = std::max(first, weight.firstRow);
    end = std::min(end, weight.firstRow + weight.ownRows);
    if (first < end)
      measures.push_back({index, first - weight.firstRow, end - first, blockColumns, slot});
  };
  for (const BufferId id : weight.amaxes) {
    const std::int64_t count = whole.buffers[id].columns.factor;
    measure(0, weight.rows, count == 1 ? 0 : 1, slots[id] = addSlots(count));
  }
  for (ShardedCast &cast : weight.casts) {
    const std::int64_t across = weight.blocksAcross(cast);
    cast.cutSlot = addSlots(std::ssize(cast.cutBlocks) * across);
    for (std::size_t slot = cast.cutSlot; const std::int64_t block : cast.cutBlocks)
      measure(block * cast.blockRows, (block + 1) * cast.blockRows, cast.blockColumns,
              std::exchange(slot, slot + across));
  }
}

void ShardedPlan::planRecords() {
  recordAmaxes = blank;
  for (const DependencyGraph::Write &write : DependencyGraph(casts).writes)
    for (const BufferId source : write.sources)
      if (casts.buffers[write.buffer].role == Role::Record && slots.contains(source) &&
          casts.buffers[source].columns.factor == 1) {
        const BufferId amax =
            recordAmaxes.addSlice(amaxes, slots[source] * sizeof(float), DType::F32, 1, 1);
        addMeasure(recordAmaxes, "record_amaxes", {{write.buffer, amax}, 0, 1, 0, 1});
      }
}

void ShardedPlan::planGradients() {
  const DType type = options.reduceType;
  const std::int64_t ranks = blank.ranks;
  Plan plan{.target = blank.target, .ranks = blank.ranks};
  gradients = plan.addExternal("gradients", type, 0, 0);
  auto take = [&](std::size_t bytes) {
    return std::exchange(gradientBytes, gradientBytes + aligned(bytes));
  };
  std::vector<Step> sums, deliveries;
  builtin::Poison poison;
  for (std::size_t index = 0; index < weights.size(); ++index) {
    const std::optional<BufferId> id = local.parameters[index].gradient;
    if (!id)
      continue;
    const ShardedWeight &weight = weights[index];
    auto slice = [&](std::size_t offset, DType of, std::int64_t rows) {
      return plan.addSlice(gradients, offset, of, rows, weight.columns);
    };
    local.buffers[*id].shape = local.buffers[weight.parameter].shape;
    const Buffer gradient = local.buffers[*id];

    // A GEMM writes the type that is reduced, which saves a pass and a rounding.
    GradientPath path{.weight = index, .written = *id};
    for (Step &step : local.steps)
      if (auto *gemm = std::get_if<Gemm>(&step.work); gemm && gemm->result == *id)
        local.buffers[path.written = gemm->result = local.add(gradient)].type = type;

    // Once the sums are sent, their memory serves to pack a strided shard.
    const Shape shard = {weight.shardRows, weight.columns};
    const std::size_t sumsAt =
        take(std::max(byteSize(type, shard) * ranks, byteSize(gradient.type, shard)));
    path.writtenAt = sumsAt;
    if (local.buffers[path.written].type != type) {
      path.writtenAt = take(gradient.bytesAt({}));
      const Unary operands{path.sums.emplace(slice(sumsAt, type, weight.rows)),
                           slice(path.writtenAt, gradient.type, weight.rows)};
      sums.push_back({Phase::Backward, "convert_gradient", builtin::Convert{operands}});
    }
    const std::size_t reducedAt = take(byteSize(type, shard));
    path.reduced = slice(reducedAt, type, weight.shardRows);
    plan.steps.push_back({Phase::Backward,
                          fmt::format("reduce_scatter {} {}", weight.name, nameOf(type)),
                          Collective{{path.reduced, slice(sumsAt, type, weight.shardRows * ranks)},
                                     Collective::Kind::ReduceScatter}});
    path.shard = plan.addExternal(fmt::format("the shard of the gradient of '{}'", weight.name),
                                  gradient.type, weight.ownRows, weight.columns);
    gradientPaths.push_back(path);
    if (weight.ownRows == 0)
      continue;

    const BufferId packed = slice(sumsAt, gradient.type, weight.ownRows);
    const auto divisor = static_cast<float>(options.reduction == Reduction::Mean ? ranks : 1);
    deliveries.insert(
        deliveries.end(),
        {{Phase::Backward, "pack",
          builtin::Pack{{packed, path.shard}, builtin::Pack::Mode::Output}},
         {Phase::Backward, "finish_gradient",
          builtin::Convert{{packed, slice(reducedAt, type, weight.ownRows)}, 1, divisor}},
         {Phase::Backward, "unpack", builtin::Unpack{{path.shard, packed}}}});
    poison.buffers.push_back(path.shard);
  }
  std::ranges::move(deliveries, std::back_inserter(plan.steps));
  plan.steps.push_back({Phase::Backward, "poison_on_failure", poison});
  sumGradients = reduceGradients = std::move(plan);
  sumGradients.steps = std::move(sums);
}

const GatherPlan &ShardedPlan::gatherOf(const BufferSet &wanted) {
  BufferSet key(local.buffers.size());
  for (const ShardedWeight &weight : weights) {
    key[weight.parameter] = weight.casts.empty() && wanted[weight.parameter];
    for (const ShardedCast &cast : weight.casts)
      key[cast.matrix] = wanted[cast.matrix];
  }
  return gathers.try_emplace(key, *this, key).first->second;
}

const GatherPlan &ShardedPlan::forwardGather() {
  if (options.keepWeights)
    return backwardGather(Checkpoint::None, /*hasBudget=*/true);
  if (!forward)
    forward = &gatherOf(readsOf(DependencyGraph(local), Checkpoint::None, &RematPlan::forward));
  return *forward;
}

const GatherPlan &ShardedPlan::backwardGather(Checkpoint policy, bool hasBudget) {
  const bool takesAll = hasBudget || options.keepWeights;
  const GatherPlan *&known =
      takesAll ? backward.back() : backward.at(static_cast<std::size_t>(policy));
  if (!known)
    known = &gatherOf(takesAll ? BufferSet(local.buffers.size(), true)
                               : readsOf(DependencyGraph(local, CastPolicy::Recompute), policy,
                                         &RematPlan::backward));
  return *known;
}

std::pair<std::size_t, std::size_t> ShardedPlan::largestGather(Checkpoint policy, bool hasBudget) {
  forwardGather();
  backwardGather(policy, hasBudget);
  std::size_t gathered = 0, transit = 0;
  for (const auto &[wanted, gather] : gathers) {
    gathered = std::max(gathered, gather.gatheredBytes);
    transit = std::max(transit, gather.transitBytes);
  }
  return {gathered, transit};
}

std::vector<WideGather> ShardedPlan::wideGathers() const {
  std::vector<WideGather> found;
  for (const ShardedWeight &weight : weights)
    if (!weight.whyWide.empty())
      found.push_back({weight.name, weight.whyWide});
  return found;
}

std::size_t ShardedPlan::countDelayedCasts() const {
  return std::ranges::count_if(local.histories, [&](const HistoryPort &port) {
    return !local.buffers[port.history].history.onlyGuesses;
  });
}

std::string ShardedPlan::describe() const {
  std::string text;
  for (const ShardedWeight &weight : weights) {
    const Buffer &buffer = casts.buffers[weight.parameter];
    text += fmt::format("has a {} {} {}", nameOf(weight.type), toString(buffer.shapeAt({})),
                        buffer.describe());
    for (const ShardedCast &cast : weight.casts)
      if (!cast.twin)
        text += fmt::format(" that it sends as {} bytes of {} and {} of scales",
                            weight.matrixBytes(casts, cast),
                            nameOf(casts.buffers[cast.matrix].type), weight.scaleBytes(cast));
    text += '\n';
  }
  return text;
}

Plan planShardAmaxes(std::span<const ShardedPlan *const> layers) {
  Plan plan;
  const BufferId amaxes = plan.addExternal("amaxes", DType::F32, 1, 0);
  for (const ShardedPlan *layer : layers)
    for (const BufferId shard : layer->shards)
      plan.add(layer->blank.buffers[shard]);

  std::size_t firstSlot = 0;
  for (std::size_t firstShard = amaxes + 1; const ShardedPlan *layer : layers) {
    plan.ranks = layer->blank.ranks;
    for (const auto &[index, firstRow, rows, blockColumns, slot] : layer->measures) {
      const ShardedWeight &weight = layer->weights[index];
      const BufferId to =
          plan.addSlice(amaxes, (firstSlot + slot) * sizeof(float), DType::F32, 1,
                        blockColumns == 0 ? 1 : ceilDiv(weight.columns, blockColumns));
      addMeasure(plan, "measure_shards",
                 {{to, static_cast<BufferId>(firstShard + index)},
                  firstRow,
                  rows,
                  blockColumns,
                  static_cast<double>(rows) / static_cast<double>(weight.ownRows)});
    }
    firstSlot += layer->slotCount;
    firstShard += layer->shards.size();
  }
  plan.buffers[amaxes].columns = {static_cast<std::int64_t>(firstSlot)};
  return plan;
}

Plan planWeightAmaxes(std::span<const ShardedPlan *const> layers) {
  Plan plan = planShardAmaxes(layers);
  const BufferId amaxes = 0;
  if (plan.buffers[amaxes].columns.factor == 0)
    return plan;
  plan.steps.insert(plan.steps.begin(), {Phase::Forward, "clear", builtin::Fill{amaxes}});
  plan.steps.push_back({Phase::Forward, "all_reduce amaxes of the weights",
                        Collective{{amaxes, amaxes}, Collective::Kind::AllReduce}});
  return plan;
}

Plan planRecordExchange(std::size_t count, int ranks) {
  Plan plan{.ranks = ranks};
  const auto rows = static_cast<std::int64_t>(count);
  const BufferId histories = plan.addExternal("histories", DType::F32, rows, sizeof(void *) / 4),
                 records = plan.addExternal("records", DType::F32, 1, rows);
  // After a failure the records are NaN, which no history appends.
  if (count > 0)
    plan.steps = {{Phase::Update, "read_records", builtin::MoveRecords{records, histories, false}},
                  {Phase::Update, "all_reduce amaxes of the delayed casts",
                   Collective{{records, records}, Collective::Kind::AllReduce}},
                  {Phase::Update, "poison_on_failure", builtin::Poison{{records}}},
                  {Phase::Update, "write_records", builtin::MoveRecords{records, histories, true}}};
  return plan;
}

} // namespace f8c::runtime
