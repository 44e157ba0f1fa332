#include "runtime/shard/Gather.h"

#include "lib/support/Shape.h"
#include "runtime/shard/ShardedPlan.h"

#include <algorithm>
#include <ranges>

namespace f8c::runtime {
namespace {

class Builder {
  using Place = Gather::Place;
  using Space = Gather::Space;

public:
  Builder(Gather &gather, const ShardedPlan &sharded, const BufferSet &wanted)
      : gather(gather), sharded(sharded), flow(sharded.whole), plan(flow.plan), wanted(wanted) {}

  /// Each round casts one form of each weight, since two forms may need different rows around the
  /// shard. The weights of a round share launches as they do in the plan.
  void run() {
    std::vector<std::vector<Item>> rounds;
    for (std::size_t index = 0; index < sharded.weights.size(); ++index) {
      const Weight &weight = sharded.weights[index];
      if (weight.forms.empty() && wanted[weight.parameter])
        addWide(index);
      for (std::size_t round = 0; const Form &form : weight.forms) {
        const Item item{index, weight, form, wantedTwinOf(weight, form)};
        if (form.twin || (!wanted[form.matrix] && !item.twin))
          continue;
        rounds.resize(std::max(rounds.size(), round + 1));
        rounds[round++].push_back(item);
      }
    }
    for (const std::vector<Item> &round : rounds)
      addRound(round);
  }

private:
  struct Item {
    /// Where the shard starts among the rows that are cast.
    std::int64_t row() const {
      return weight.ownRows == 0 ? 0 : weight.firstRow % std::max<std::int64_t>(form.blockRows, 1);
    }

    std::size_t index;
    const Weight &weight;
    const Form &form;
    const Form *twin;
  };

  const Form *wantedTwinOf(const Weight &weight, const Form &form) const {
    for (const Form &other : weight.forms)
      if (other.twin && &weight.forms[*other.twin] == &form && wanted[other.matrix])
        return &other;
    return nullptr;
  }

  Place transit(std::size_t bytes) {
    return {Space::Transit,
            std::exchange(gather.transitBytes, gather.transitBytes + aligned(bytes)), bytes};
  }

  Place hold(BufferId id, std::size_t atLeast = 0) {
    const std::size_t bytes = std::max(byteSize(*plan.buffers[id], {}), atLeast);
    gather.offsets.emplace_back(id, gather.heldBytes);
    return {Space::Held, std::exchange(gather.heldBytes, gather.heldBytes + aligned(bytes)), bytes};
  }

  void zero(const Place &place) { gather.before.push_back({place, {}, Gather::Zero()}); }

  Place stage(const Place &to, std::size_t weight, std::int64_t row) {
    gather.before.push_back({to, {}, Gather::Stage{weight, row}});
    return {Space::Staged, stages++, to.bytes};
  }

  void addWide(std::size_t index) {
    const Weight &weight = sharded.weights[index];
    gather.allGathers.push_back({hold(weight.parameter, weight.wideBytes() * sharded.size),
                                 stage(transit(weight.wideBytes()), index, 0), index, nullptr});
  }

  void addRound(const std::vector<Item> &items) {
    local.assign(flow.bufferCount(), {});
    needed.assign(flow.bufferCount(), false);
    rowsOfParts.assign(flow.parts.size(), 0);
    for (const Item &item : items)
      prepareCast(item);
    for (const Flow::Write &write : std::views::reverse(flow.writes))
      for (const BufferId source : write.sources)
        if (needed[write.buffer] && !sharded.slots.contains(source))
          needed[source] = true;
    for (std::size_t first = 0; first < flow.parts.size();)
      first = addLaunch(first);
    for (const Item &item : items) {
      if (item.form.transposed)
        sendColumns(item);
      else
        sendRows(item);
      if (item.form.inverse)
        sendScales(item);
    }
  }

  void prepareCast(const Item &item) {
    const auto &[index, weight, form, twin] = item;
    const Place staged = transit(byteSize(weight.type, {form.castRows, weight.columns}));
    local[weight.parameter] = stage(staged, index, item.row());
    addNeighbours(item, staged);
    for (const std::uint32_t part : weight.parts)
      rowsOfParts[part] = form.castRows;
    for (const BufferId id : weight.amaxes)
      local[id] = {Space::Amaxes, sharded.slots.at(id) * sizeof(float),
                   byteSize(*plan.buffers[id], {})};
    const format::BufferT &matrix = *plan.buffers[form.matrix];
    needed[form.matrix] = true;
    local[form.matrix] =
        transit(byteSize(typeOf(matrix), {roundUp(form.castRows, matrix.padding),
                                          roundUp(weight.columns, matrix.padding)}));
    if (!form.inverse)
      return;
    needed[*form.inverse] = true;
    local[*form.inverse] =
        form.hasCommonScales() ? hold(*form.inverse) : transit(weight.scaleBytes(form));
  }

  /// A kernel measures each block itself. So where the shard ends inside one, the row beside it
  /// gets the amaxes of the whole block, and stands for the other ranks' rows.
  void addNeighbours(const Item &item, const Place &staged) {
    const auto &[index, weight, form, twin] = item;
    if (weight.ownRows == 0 || form.cutBlocks.empty())
      return;
    const std::size_t rowBytes = byteSize(weight.type, {weight.columns}),
                      amaxBytes = weight.blocksAcross(form) * sizeof(float);
    auto add = [&](std::int64_t boundary, std::int64_t row) {
      if (boundary % form.blockRows == 0 || boundary == weight.rows)
        return;
      const std::size_t cut =
          std::ranges::find(form.cutBlocks, boundary / form.blockRows) - form.cutBlocks.begin();
      gather.before.push_back(
          {staged.part(row * rowBytes, rowBytes),
           {Space::Amaxes, (form.cutSlot * sizeof(float)) + (cut * amaxBytes), amaxBytes},
           ConvertJob{nullptr, nullptr, weight.columns, form.blockColumns, 1, weight.type,
                      DType::F32, 0}});
    };
    add(weight.firstRow, item.row() - 1);
    add(weight.firstRow + weight.ownRows, item.row() + weight.ownRows);
  }

  /// Of what a part that casts `rows` rows reads or writes.
  Place placeOf(BufferId id, std::int64_t rows) {
    const format::BufferT &buffer = *plan.buffers[id];
    if (buffer.role == format::Role::History)
      return {Space::History, id, sizeof(float)};
    if (local[id].space == Space::Nowhere) {
      local[id] = transit(byteSize(typeOf(buffer), {rows, buffer.columns->factor}));
      if (buffer.zeroed && needed[id])
        zero(local[id]);
    }
    return local[id];
  }

  /// Of the step whose parts begin at `first`. Returns where they end.
  std::size_t addLaunch(std::size_t first) {
    const format::StepT &step = flow.stepOf(flow.parts[first]);
    Gather::Cast cast{
        flow.parts[first].step, {step.writes.size() + step.reads.size(), Place()}, {}};
    for (; first < flow.parts.size() && flow.parts[first].step == cast.step; ++first) {
      const Flow::Part &part = flow.parts[first];
      std::int64_t &rows = cast.rowsOfParts.emplace_back();
      for (std::uint32_t write = part.firstWrite; write < part.endWrite; ++write)
        if (needed[step.writes[write]])
          cast.refs[write] = placeOf(step.writes[write], rows = rowsOfParts[first]);
      for (std::uint32_t read = part.firstRead; rows > 0 && read < part.endRead; ++read)
        cast.refs[step.writes.size() + read] = placeOf(step.reads[read], rows);
    }
    if (std::ranges::max(cast.rowsOfParts) > 0)
      gather.before.push_back({{}, {}, std::move(cast)});
    return first;
  }

  /// The shards lie one behind the other, and so are the operand.
  void sendRows(const Item &item) {
    const auto &[index, weight, form, twin] = item;
    const format::BufferT &buffer = *plan.buffers[form.matrix];
    const std::size_t piece = weight.matrixBytes(plan, form), all = piece * sharded.size,
                      whole = byteSize(buffer, {});
    const Place to = wanted[form.matrix] ? hold(form.matrix, all) : transit(std::max(whole, all));
    if (whole > all)
      zero(to.part(all, whole - all));
    gather.allGathers.push_back(
        {to.part(0, all), local[form.matrix].part(item.row() * piece / weight.shardRows, piece),
         index, &form});
    if (twin)
      gather.after.push_back({hold(twin->matrix), to.part(0, whole),
                              Gather::Transpose{roundUp(weight.rows, buffer.padding),
                                                roundUp(weight.columns, buffer.padding)}});
  }

  /// The shards lie side by side in the operand, so each is copied to its place.
  void sendColumns(const Item &item) {
    const auto &[index, weight, form, twin] = item;
    const std::int64_t padding = plan.buffers[form.matrix]->padding, height = weight.columns,
                       each = weight.shardRows, piece = height * each,
                       castWidth = roundUp(form.castRows, padding),
                       width = roundUp(weight.rows, padding);
    Place from = local[form.matrix].part(item.row(), piece);
    if (castWidth != each)
      from = gather.before
                 .emplace_back(transit(piece), from,
                               Gather::Copy{{height, each}, {each, 1}, {castWidth, 1}})
                 .to;
    const Place all = transit(piece * sharded.size), to = hold(form.matrix);
    gather.allGathers.push_back({all, from, index, &form});
    if (width != weight.rows || height % padding != 0)
      zero(to);
    auto copy = [&](std::int64_t rank, std::int64_t ranks, std::int64_t columns) {
      const Shape shape = {ranks, height, columns};
      if (const std::size_t bytes = shape.elements(); bytes > 0)
        gather.after.push_back({to.part(rank * each, bytes), all.part(rank * piece, bytes),
                                Gather::Copy{shape, {each, width, 1}, {piece, each, 1}}});
    };
    copy(0, weight.rows / each, each);
    copy(weight.rows / each, 1, weight.rows % each);
  }

  void sendScales(const Item &item) {
    const auto &[index, weight, form, twin] = item;
    const Place own = local[form.inverse.value_or(0)];
    if (form.hasCommonScales()) {
      if (twin)
        gather.offsets.emplace_back(twin->inverse.value_or(0), own.offset);
      return;
    }
    const Place all = transit(own.bytes * sharded.size);
    gather.allGathers.push_back({all, own, index, &form, /*isScales=*/true});
    for (const Form *made : {&form, twin}) {
      if (!made || !made->inverse || !wanted[made->matrix])
        continue;
      const Place to = hold(*made->inverse);
      const ScalesJob job{nullptr,
                          nullptr,
                          weight.gridOf(*made, weight.rows),
                          weight.gridOf(form, form.castRows),
                          weight.rows,
                          weight.columns,
                          weight.shardRows,
                          form.blockRows,
                          static_cast<long long>(own.bytes)};
      if (job.cells() * (made->grid.tiled ? 1 : sizeof(float)) != to.bytes)
        zero(to);
      gather.after.push_back({to, all, job});
    }
  }

  Gather &gather;
  const ShardedPlan &sharded;
  const Flow &flow;
  const format::PlanT &plan;
  const BufferSet &wanted;
  std::size_t stages = 0;

  /// Of the current round: where each buffer has this rank's rows, and what the casts write.
  std::vector<Place> local;
  BufferSet needed;
  std::vector<std::int64_t> rowsOfParts;
};

} // namespace

Gather::Gather(const ShardedPlan &sharded, const BufferSet &wanted) {
  Builder(*this, sharded, wanted).run();
}

} // namespace f8c::runtime
