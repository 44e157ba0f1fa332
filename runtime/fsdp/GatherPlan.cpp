#include "runtime/fsdp/GatherPlan.h"

#include "lib/plan/WeightCasts.h"
#include "lib/support/Shape.h"
#include "runtime/fsdp/ShardedPlan.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

namespace f8c::runtime {
namespace {

class GatherPlanner {
public:
  GatherPlanner(GatherPlan &gather, const ShardedPlan &sharded, const BufferSet &wanted)
      : gather(gather), sharded(sharded), wanted(wanted) {}

  /// Works in groups, each with one cast of each weight, since two casts of a weight may need
  /// different rows around its shard. The weights of a group share dispatches as in the model.
  void run() {
    std::vector<std::vector<Item>> groups;
    for (std::size_t index = 0; index < sharded.weights.size(); ++index) {
      const ShardedWeight &weight = sharded.weights[index];
      if (weight.casts.empty() && wanted[weight.parameter])
        gatherWide(index);
      for (std::size_t group = 0; const ShardedCast &cast : weight.casts) {
        const Item item{index, weight, cast, wantedTwinOf(weight, cast)};
        if (cast.twin || (!wanted[cast.matrix] && !item.twin))
          continue;
        groups.resize(std::max(groups.size(), group + 1));
        groups[group++].push_back(item);
      }
    }
    for (const std::vector<Item> &group : groups)
      addGroup(group);
    for (std::vector<Step> *steps : {&before, &collectives, &after})
      std::ranges::move(*steps, std::back_inserter(plan.steps));
  }

private:
  /// A cast that travels, and its transpose if that is wanted too.
  struct Item {
    /// Returns the row at which the shard starts, among the rows that are cast.
    std::int64_t row() const {
      return weight.ownRows == 0 ? 0 : weight.firstRow % std::max<std::int64_t>(cast.blockRows, 1);
    }

    std::size_t index;
    const ShardedWeight &weight;
    const ShardedCast &cast;
    const ShardedCast *twin;
  };

  const ShardedCast *wantedTwinOf(const ShardedWeight &weight, const ShardedCast &cast) const {
    for (const ShardedCast &other : weight.casts)
      if (other.twin && &weight.casts[*other.twin] == &cast && wanted[other.matrix])
        return &other;
    return nullptr;
  }

  std::size_t bytesOf(BufferId id) const { return plan.buffers[id].bytesAt({}); }
  DType typeOf(BufferId id) const { return plan.buffers[id].type; }

  BufferId addTransit(DType type, std::int64_t rows, std::int64_t columns) {
    const BufferId id = plan.addSlice(gather.transit, gather.transitBytes, type, rows, columns);
    gather.transitBytes += aligned(bytesOf(id));
    return id;
  }

  /// Makes a buffer of the model an output, with room for at least `atLeast` bytes.
  BufferId addOutput(BufferId id, std::size_t atLeast = 0) {
    plan.buffers[id].slice = {gather.gathered, gather.gatheredBytes};
    gather.gatheredBytes += aligned(std::max(bytesOf(id), atLeast));
    return gather.outputs.emplace_back(id);
  }

  /// Returns a matrix of the same type as `parent`, that starts `first` elements into it.
  BufferId slice(BufferId parent, std::int64_t first, std::int64_t rows, std::int64_t columns) {
    return plan.addSlice(parent, first * sizeOf(typeOf(parent)), typeOf(parent), rows, columns);
  }

  static void add(std::vector<Step> &steps, std::string name, Builtin work) {
    steps.push_back({Phase::Forward, std::move(name), std::move(work)});
  }
  void clear(BufferId id) { add(before, "clear", builtin::Fill{id}); }

  void allGather(const ShardedWeight &weight, std::string_view what, BufferId to, BufferId from) {
    collectives.push_back({Phase::Forward,
                           fmt::format("all_gather {} {}", weight.name, what),
                           Collective{{to, from}, Collective::Kind::AllGather},
                           {.whyWide = weight.whyWide}});
  }

  /// Returns a packed matrix of `rows` rows, with the shard from `row` on and zeros elsewhere.
  BufferId stageShard(std::size_t index, std::int64_t rows, std::int64_t row) {
    using enum builtin::Pack::Mode;
    const ShardedWeight &weight = sharded.weights[index];
    const BufferId staged = addTransit(weight.type, rows, weight.columns),
                   shard = sharded.shards[index];
    if (rows == weight.ownRows) {
      add(before, "pack", builtin::Pack{{staged, shard}, Input});
      return staged;
    }
    clear(staged);
    if (weight.ownRows > 0)
      add(before, "pad_shard",
          builtin::Pack{
              {slice(staged, row * weight.columns, weight.ownRows, weight.columns), shard},
              Always});
    return staged;
  }

  void gatherWide(std::size_t index) {
    const ShardedWeight &weight = sharded.weights[index];
    const BufferId whole = addOutput(weight.parameter, weight.wideBytes() * ranks);
    const BufferId own = stageShard(index, weight.shardRows, 0);
    allGather(weight, nameOf(weight.type),
              slice(whole, 0, weight.shardRows * ranks, weight.columns), own);
  }

  void addGroup(const std::vector<Item> &items) {
    const std::size_t count = sharded.casts.buffers.size();
    own.assign(count, std::nullopt);
    needed.assign(count, false);
    castRows.assign(count, 0);
    for (const Item &item : items)
      prepareCast(item);
    for (const DependencyGraph::Write &write : std::views::reverse(casts.writes))
      for (const BufferId source : write.sources)
        if (needed[write.buffer] && !sharded.slots.contains(source))
          needed[source] = true;
    for (const Step &step : sharded.casts.steps)
      addDispatch(step);
    for (const Item &item : items) {
      item.cast.transposed ? sendColumns(item) : sendRows(item);
      if (const std::optional<BufferId> scales = item.cast.inverseScales)
        sendScales(item, *scales);
    }
  }

  void prepareCast(const Item &item) {
    const auto &[index, weight, cast, twin] = item;
    addNeighbours(item,
                  own[weight.parameter].emplace(stageShard(index, cast.castRows, item.row())));
    for (const BufferId id : weight.castBuffers)
      castRows[id] = cast.castRows;
    for (const BufferId id : weight.amaxes)
      own[id] = slice(sharded.amaxes, static_cast<std::int64_t>(sharded.slots.at(id)), 1,
                      plan.buffers[id].columns.factor);

    const std::int64_t padding = plan.buffers[cast.matrix].padding,
                       rows = roundUp(cast.castRows, padding),
                       columns = roundUp(weight.columns, padding);
    needed[cast.matrix] = true;
    own[cast.matrix] = cast.transposed ? addTransit(typeOf(cast.matrix), columns, rows)
                                       : addTransit(typeOf(cast.matrix), rows, columns);
    if (const std::optional<BufferId> scales = cast.inverseScales) {
      needed[*scales] = true;
      const auto words = static_cast<std::int64_t>(weight.scaleBytes(cast) / sizeof(float));
      own[*scales] = cast.hasCommonScales() ? addOutput(*scales) : addTransit(DType::F32, 1, words);
    }
  }

  /// A block cast measures each block itself. So where the shard ends inside a block, the row next
  /// to it gets that block's amaxes over all ranks, and stands for the other ranks' rows.
  void addNeighbours(const Item &item, BufferId staged) {
    const auto &[index, weight, cast, twin] = item;
    if (weight.ownRows == 0 || cast.cutBlocks.empty())
      return;
    const std::int64_t across = weight.blocksAcross(cast);
    for (const auto &[boundary, row] :
         {std::pair(weight.firstRow, item.row() - 1),
          std::pair(weight.firstRow + weight.ownRows, item.row() + weight.ownRows)}) {
      if (boundary % cast.blockRows == 0 || boundary == weight.rows)
        continue;
      const std::int64_t cut =
          std::ranges::find(cast.cutBlocks, boundary / cast.blockRows) - cast.cutBlocks.begin();
      const Unary operands{slice(staged, row * weight.columns, 1, weight.columns),
                           slice(sharded.amaxes,
                                 static_cast<std::int64_t>(cast.cutSlot) + (cut * across), 1,
                                 across)};
      add(before, "spread_amaxes", builtin::Convert{operands, cast.blockColumns});
    }
  }

  /// Returns this rank's rows of a buffer of the model, for a part that casts `rows` rows.
  BufferId ownRowsOf(BufferId id, std::int64_t rows = 0) {
    const Buffer &buffer = sharded.casts.buffers[id];
    if (buffer.role == Role::History)
      return id;
    std::optional<BufferId> &known = own[id];
    if (known)
      return *known;
    const BufferId made = known.emplace(addTransit(buffer.type, rows, buffer.columns.factor));
    if (buffer.zeroed && needed[id])
      clear(made);
    return made;
  }

  /// Adds a dispatch of the model, on this rank's rows and with only the needed writes on.
  void addDispatch(Step step) {
    const BufferId null = plan.null.value_or(0);
    auto &dispatch = std::get<Dispatch>(step.work);
    bool runs = false;
    for (StepPart &part : dispatch.parts) {
      std::int64_t rows = 0;
      for (StepPart::Access &write : part.writes) {
        rows = needed[write.buffer] ? castRows[write.buffer] : rows;
        write = {needed[write.buffer] ? ownRowsOf(write.buffer, rows) : null, write.coverage};
      }
      if (rows == 0) {
        switchOff(part, null);
        continue;
      }
      for (StepPart::Access &read : part.reads)
        read.buffer = ownRowsOf(read.buffer, rows);
      if (part.rows)
        part.rows = rows;
      else
        dispatch.rows.factor = rows;
      runs = true;
    }
    step.name += " of shards";
    step.notes.ends.clear();
    if (runs)
      before.push_back(std::move(step));
  }

  /// The gathered shards lie one behind the other, and so are the operand already.
  void sendRows(const Item &item) {
    const auto &[index, weight, cast, twin] = item;
    const DType type = typeOf(cast.matrix);
    const std::int64_t padding = plan.buffers[cast.matrix].padding,
                       columns = roundUp(weight.columns, padding),
                       rows = roundUp(weight.rows, padding), sent = weight.shardRows * ranks;
    const BufferId to = wanted[cast.matrix]
                            ? addOutput(cast.matrix, byteSize(type, {sent, columns}))
                            : addTransit(type, std::max(rows, sent), columns);
    if (rows > sent)
      clear(slice(to, sent * columns, rows - sent, columns));
    const BufferId from =
        slice(ownRowsOf(cast.matrix), item.row() * columns, weight.shardRows, columns);
    allGather(weight, nameOf(type), slice(to, 0, sent, columns), from);
    if (twin)
      add(after, "transpose",
          builtin::Transpose{{addOutput(twin->matrix), slice(to, 0, rows, columns)}});
  }

  /// The shards of a transposed cast lie side by side in the operand, so each is copied there.
  void sendColumns(const Item &item) {
    const auto &[index, weight, cast, twin] = item;
    const DType type = typeOf(cast.matrix);
    const std::int64_t padding = plan.buffers[cast.matrix].padding, height = weight.columns,
                       each = weight.shardRows, castWidth = roundUp(cast.castRows, padding),
                       width = roundUp(weight.rows, padding);
    BufferId from = slice(ownRowsOf(cast.matrix), item.row(), height, each);
    if (castWidth != each) {
      const BufferId packed = addTransit(type, height, each);
      add(before, "copy", builtin::Copy{{packed, from}, {height, each}, {each, 1}, {castWidth, 1}});
      from = packed;
    }
    const BufferId all = addTransit(type, ranks * height, each), to = addOutput(cast.matrix);
    allGather(weight, nameOf(type), all, from);
    if (width != weight.rows || height % padding != 0)
      clear(to);

    auto copy = [&](std::int64_t rank, std::int64_t count, std::int64_t columns) {
      if (count == 0 || columns == 0)
        return;
      const Unary operands{slice(to, rank * each, count * height, columns),
                           slice(all, rank * height * each, count * height, columns)};
      add(after, "copy",
          builtin::Copy{
              operands, {count, height, columns}, {each, width, 1}, {height * each, each, 1}});
    };
    copy(0, weight.rows / each, each);
    copy(weight.rows / each, 1, weight.rows % each);
  }

  void sendScales(const Item &item, BufferId scales) {
    const auto &[index, weight, cast, twin] = item;
    if (cast.hasCommonScales()) {
      if (twin && twin->inverseScales) {
        plan.buffers[*twin->inverseScales].slice = plan.buffers[scales].slice;
        gather.outputs.push_back(*twin->inverseScales);
      }
      return;
    }
    const BufferId from = ownRowsOf(scales),
                   all = addTransit(DType::F32, ranks, plan.buffers[from].columns.factor);
    allGather(weight, "scales", all, from);
    for (const ShardedCast *made : {&cast, twin}) {
      if (!made || !made->inverseScales || !wanted[made->matrix])
        continue;
      const BufferId to = addOutput(*made->inverseScales);
      const ScaleLayout &layout = made->layout;
      const auto [count, k] = made->transposed ? std::pair(weight.columns, weight.rows)
                                               : std::pair(weight.rows, weight.columns);
      const std::size_t cells =
          ceilDiv(count, layout.rows) * (layout.hasBlocks() ? ceilDiv(k, layout.depth) : 1);
      if (cells * (layout.tiled ? 1 : sizeof(float)) != bytesOf(to))
        clear(to);
      add(after, "place_scales",
          builtin::PlaceScales{{to, all},
                               {layout, made->transposed, weight.rows},
                               {cast.layout, cast.transposed, cast.castRows},
                               weight.columns,
                               weight.shardRows,
                               cast.blockRows});
    }
  }

  GatherPlan &gather;
  const ShardedPlan &sharded;
  const BufferSet &wanted;
  Plan &plan = gather.plan;
  const std::int64_t ranks = plan.ranks;
  const DependencyGraph casts{sharded.casts};
  std::vector<Step> before, collectives, after;

  /// For each buffer of the model, in the current group: the buffer with this rank's rows of it,
  /// whether the casts need it, and the number of rows that are cast to make it.
  std::vector<std::optional<BufferId>> own;
  BufferSet needed;
  std::vector<std::int64_t> castRows;
};

} // namespace

GatherPlan::GatherPlan(const ShardedPlan &sharded, const BufferSet &wanted)
    : plan(sharded.blank), gathered(plan.addExternal("gathered", DType::F32, 0, 0)),
      transit(plan.addExternal("transit", DType::F32, 0, 0)) {
  GatherPlanner(*this, sharded, wanted).run();
}

} // namespace f8c::runtime
