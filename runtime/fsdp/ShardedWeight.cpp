#include "runtime/fsdp/ShardedWeight.h"

#include "lib/plan/StoredInputs.h"
#include "lib/plan/WeightCasts.h"
#include "lib/support/Shape.h"
#include "runtime/hal/Communicator.h"
#include "runtime/schedule/DependencyGraph.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace f8c::runtime {
namespace {

/// Under square blocks, both layouts of a cast have the same bytes, so only one needs to travel.
void findTwin(ShardedCast &cast, const std::vector<ShardedCast> &casts) {
  if (!cast.transposed || cast.blockRows != cast.blockColumns)
    return;
  for (std::size_t index = 0; index < casts.size(); ++index)
    if (casts[index].inverseScales && !casts[index].transposed && casts[index].cast == cast.cast)
      cast.twin = index;
}

void findCuts(ShardedCast &cast, const ShardedWeight &weight) {
  const std::int64_t block = std::max<std::int64_t>(cast.blockRows, 1);
  std::int64_t deepest = 0;
  for (std::int64_t first = 0; first < weight.rows; first += weight.shardRows) {
    deepest = std::max(deepest, first % block);
    if (first % block != 0 && (cast.cutBlocks.empty() || cast.cutBlocks.back() != first / block))
      cast.cutBlocks.push_back(first / block);
  }
  cast.castRows = deepest + weight.shardRows;
  // A cut block needs a row below the shard, to hold the amaxes of the other ranks' rows.
  if (!cast.cutBlocks.empty())
    cast.castRows = roundUp(cast.castRows, block);
}

/// Returns what one rank sends to each other one in a training step: as casts, and as it is.
std::pair<std::size_t, std::size_t> bytesOfStep(const ShardedWeight &weight, const Plan &plan,
                                                int rankCount, bool keepWeights) {
  std::array<std::set<std::size_t>, 2> ofPasses;
  std::size_t amaxes = 0;
  for (std::size_t index = 0; const ShardedCast &cast : weight.casts) {
    const std::size_t sent = cast.twin.value_or(index);
    ++index;
    if (cast.isReadInForward)
      ofPasses.front().insert(sent);
    if (cast.isReadInBackward)
      (keepWeights ? ofPasses.front() : ofPasses.back()).insert(sent);
    amaxes += cast.cutBlocks.size() * weight.blocksAcross(cast) * sizeof(float);
  }
  for (const BufferId id : weight.amaxes)
    amaxes += plan.buffers[id].bytesAt({});
  // An all-reduce sends as much as a reduce-scatter and an all-gather.
  std::size_t asCasts = 2 * amaxes / rankCount, wide = 0;
  for (const std::set<std::size_t> &sent : ofPasses) {
    wide += sent.empty() ? 0 : weight.wideBytes();
    for (const std::size_t index : sent)
      asCasts +=
          weight.matrixBytes(plan, weight.casts[index]) + weight.scaleBytes(weight.casts[index]);
  }
  return {asCasts, wide};
}

/// Works out how a weight would travel as its casts. Returns why it should not, or nothing.
std::string planCasts(ShardedWeight &weight, const Plan &plan, int rankCount, bool keepWeights) {
  if (weight.casts.empty())
    return "it is a stack of experts, or is not itself the weight of a linear layer";
  if (weight.castBuffers.empty())
    return "the model also reads it as it is";
  for (ShardedCast &cast : weight.casts) {
    findTwin(cast, weight.casts);
    if (!cast.twin)
      findCuts(cast, weight);
  }
  for (const BufferId id : weight.castBuffers)
    if (plan.buffers[id].zeroed && plan.buffers[id].rows.factor == 1)
      weight.amaxes.push_back(id);
  const auto [asCasts, wide] = bytesOfStep(weight, plan, rankCount, keepWeights);
  return asCasts < wide
             ? ""
             : fmt::format("its casts and their scales would take {} bytes a step, against {}",
                           asCasts * rankCount, wide * rankCount);
}

/// Whether a float8 GEMM reads something that depends on this parameter and on no argument.
bool endsInFloat8(const DependencyGraph &graph, BufferId parameter) {
  BufferSet depends(graph.bufferCount());
  depends[parameter] = true;
  for (const DependencyGraph::Write &write : graph.writes) {
    if (const auto *gemm = graph.stepOf(graph.parts[write.part]).as<Gemm>()) {
      if (gemm->lhs.inverseScales && (depends[gemm->lhs.matrix] || depends[gemm->rhs.matrix]))
        return true;
    } else if (graph.weightOnly[write.buffer] &&
               std::ranges::any_of(write.sources,
                                   [&](BufferId id) -> bool { return depends[id]; })) {
      depends[write.buffer] = true;
    }
  }
  return false;
}

} // namespace

std::size_t ShardedWeight::matrixBytes(const Plan &plan, const ShardedCast &cast) const {
  const Buffer &buffer = plan.buffers[cast.matrix];
  return byteSize(buffer.type,
                  {shardRows, cast.transposed ? columns : roundUp(columns, buffer.padding)});
}

std::size_t ShardedWeight::scaleBytes(const ShardedCast &cast) const {
  if (cast.hasCommonScales())
    return 0;
  return cast.transposed ? cast.layout.bytesFor(columns, cast.castRows)
                         : cast.layout.bytesFor(cast.castRows, columns);
}

std::int64_t ShardedWeight::blocksAcross(const ShardedCast &cast) const {
  return cast.blockColumns == 0 ? 1 : ceilDiv(columns, cast.blockColumns);
}

std::vector<ShardedWeight> shardWeights(const Plan &plan, int rank, int rankCount,
                                        bool keepWeights) {
  const DependencyGraph graph(plan);
  const std::vector<std::vector<BufferId>> castBuffers = findCastBuffers(plan);
  BufferSet isStored(plan.buffers.size());
  for (const StoredInput &input : findStoredInputs(plan))
    isStored[input.codes] = isStored[input.scales] = true;
  std::vector<ShardedWeight> weights;
  for (const Port &port : plan.parameters) {
    const Buffer &buffer = plan.buffers[port.value];
    const Shape whole = buffer.shapeAt({});
    const std::int64_t rows = whole.rank() == 0 ? 1 : whole[0];
    const Shard own = shardOf(whole, rank, rankCount);
    ShardedWeight wide{port.value,
                       buffer.name,
                       buffer.type,
                       rows,
                       whole.elements() / rows,
                       ceilDiv(rows, rankCount),
                       own.first,
                       own.shape[0]},
        narrow = wide;
    for (const WeightCast &cast : plan.weightCasts)
      if (cast.parameter == port.value)
        narrow.casts.push_back({cast});
    narrow.castBuffers = castBuffers[weights.size()];
    const std::string objection = planCasts(narrow, plan, rankCount, keepWeights);
    if (!objection.empty() && !isStored[port.value] && endsInFloat8(graph, port.value))
      wide.whyWide = objection;
    weights.push_back(objection.empty() ? narrow : wide);
  }
  return weights;
}

} // namespace f8c::runtime
