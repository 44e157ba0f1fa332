#include "lib/plan/Plan.h"

#include "lib/numerics/NumberFormat.h"
#include "lib/support/Fail.h"
#include "lib/support/Shape.h"

#include <algorithm>
#include <map>

namespace f8c {
namespace {

std::vector<WeightCast> findWeightCasts(const Plan &plan) {
  std::vector<WeightCast> casts;
  for (const Step &step : plan.steps) {
    const Gemm *gemm = step.as<Gemm>();
    if (!gemm || !gemm->rhsOrigin)
      continue;
    const Gemm::Operand &rhs = gemm->rhs;
    auto cast = std::ranges::find(casts, rhs.matrix, &WeightCast::matrix);
    if (cast == casts.end())
      cast = casts.insert(cast, {*gemm->rhsOrigin, rhs.matrix, rhs.inverseScales, rhs.layout});
    (step.phase == Phase::Forward ? cast->isReadInForward : cast->isReadInBackward) = true;
  }
  return casts;
}

/// Whether cuBLASLt needs m to be a multiple of `gpuPadding`, as its mode for blocks of 128 does.
bool padsRows(const Plan &plan, const Gemm &gemm) {
  return plan.target.hasHopperScaleModes() && gemm.lhs.layout.hasBlocks() && !gemm.lhs.layout.tiled;
}

GemmShape wholeShapeOf(const Plan &plan, const Gemm &gemm, const Dims &dims) {
  const Buffer &lhs = plan.buffers[gemm.lhs.matrix], &rhs = plan.buffers[gemm.rhs.matrix],
               &result = plan.buffers[gemm.result];
  const Extent &depth = gemm.lhs.transposed ? lhs.rows : lhs.columns;
  return {.m = result.rows.at(dims),
          .n = result.columns.at(dims),
          .k = depth.at(dims),
          .lhs = lhs.type,
          .rhs = rhs.type,
          .result = result.type,
          .transposedLhs = gemm.lhs.transposed,
          .transposedRhs = gemm.rhs.transposed,
          .bias = gemm.bias.has_value(),
          .fastAccum = gemm.fastAccum,
          .lhsScales = gemm.lhs.layout,
          .rhsScales = gemm.rhs.layout,
          // A caller's own float8 is an operand only where padding would add nothing.
          .padding = std::max(lhs.padding, rhs.padding),
          .dynamicM = result.rows.isDynamic(),
          .dynamicK = depth.isDynamic()};
}

std::vector<BufferId> findIndices(const Plan &plan) {
  std::vector<BufferId> found;
  for (const Step &step : plan.steps)
    for (const StepPart &part : plan.wholePartsOf(step))
      for (const StepPart::Access &read : part.reads)
        if (const Buffer &buffer = plan.buffers[read.buffer];
            buffer.role == Role::Argument && isInteger(buffer.type) &&
            !step.asBuiltin<builtin::CheckEnds>() && std::ranges::count(found, read.buffer) == 0)
          found.push_back(read.buffer);
  return found;
}

} // namespace

BufferId Plan::add(Buffer buffer) {
  buffers.push_back(std::move(buffer));
  return buffers.size() - 1;
}

BufferId Plan::addExternal(std::string name, DType type, std::int64_t rows, std::int64_t columns) {
  return add({.role = Role::External,
              .name = std::move(name),
              .type = type,
              .rows = {rows},
              .columns = {columns}});
}

BufferId Plan::addSlice(BufferId parent, std::size_t offset, DType type, std::int64_t rows,
                        std::int64_t columns) {
  Buffer::Slice slice = buffers[parent].slice.value_or(Buffer::Slice{parent, 0});
  slice.offset += offset;
  return add({.type = type, .rows = {rows}, .columns = {columns}, .slice = slice});
}

void Plan::link() {
  std::map<std::pair<Role, std::string_view>, std::optional<BufferId>> byName;
  for (BufferId id = 0; id < buffers.size(); ++id)
    if (buffers[id].role != Role::Temporary)
      byName.try_emplace({buffers[id].role, buffers[id].name}, id);

  const BufferSet isReadInBackward = readsIn(Phase::Backward);
  for (BufferId id = 0; id < buffers.size(); ++id) {
    auto partner = [&](Role role) { return byName[{role, buffers[id].name}]; };
    const Role role = buffers[id].role;
    if (role == Role::Argument || role == Role::Parameter)
      (role == Role::Argument ? arguments : parameters)
          .push_back({id, partner(Role::Gradient), isReadInBackward[id]});
    else if (role == Role::Result)
      results.push_back({id, partner(Role::ResultGradient), isReadInBackward[id]});
    else if (role == Role::History)
      histories.push_back({id, partner(Role::Record), partner(Role::UsedAmax)});
  }
  weightCasts = findWeightCasts(*this);
  indices = findIndices(*this);
  linkLoops(*this);
  for (const Step &step : steps)
    if (const auto *gemm = step.as<Gemm>(); gemm && gemm->groups && !gemm->groupsDepth &&
                                            padsRows(*this, *gemm) &&
                                            buffers[gemm->result].role == Role::Temporary)
      buffers[gemm->result].spareRows = gpuPadding;
}

Dims Plan::dimsForTokens(std::int64_t tokens) const {
  Dims dims(dimCount, tokens);
  for (const Port &argument : arguments) {
    std::optional<std::int64_t> previous;
    for (const std::int64_t size : buffers[argument.value].shape) {
      if (size < 0 && previous && *previous != size)
        dims[-1 - *previous] = 1;
      if (size < 0)
        previous = size;
    }
  }
  for (const DerivedDim &derived : derivedDims)
    dims[derived.dim] = ceilDiv(dims[derived.source], derived.divisor);
  for (const ChunkLoop &loop : loops)
    dims[loop.dim] = loop.rowsAt(dims);
  return dims;
}

std::int64_t Plan::tokensOf(const Dims &dims) const {
  std::int64_t most = 0;
  for (const Port &argument : arguments) {
    Shape sizes;
    for (const std::int64_t size : buffers[argument.value].shape)
      if (size < 0)
        sizes.append(dims[-1 - size]);
    most = std::max(most, sizes.rank() > 0 ? sizes.elements() : 0);
  }
  return most;
}

void Plan::deriveDims(Dims &dims) const {
  for (const DerivedDim &derived : derivedDims) {
    const std::int64_t rows = dims[derived.source], blocks = ceilDiv(rows, derived.divisor);
    if (dims[derived.dim] != Shape::dynamic && dims[derived.dim] != blocks)
      fail("expected what is combined with the scales of {} rows to have {} rows, but got {}", rows,
           blocks, dims[derived.dim]);
    dims[derived.dim] = blocks;
  }
  for (const ChunkLoop &loop : loops)
    dims[loop.dim] = loop.rowsAt(dims);
}

bool Plan::hasRouting() const {
  return std::ranges::any_of(steps, [](const Step &step) {
    return step.asBuiltin<builtin::CheckEnds>() || step.asBuiltin<builtin::Route>();
  });
}

bool Plan::holdsOnlyEnds(BufferId argument) const {
  return isInteger(buffers[argument].type) && std::ranges::count(indices, argument) == 0;
}

std::vector<StepPart> Plan::wholePartsOf(const Step &step) const {
  std::vector<StepPart> parts = step.parts();
  for (StepPart &part : parts)
    for (auto *accesses : {&part.writes, &part.reads})
      for (StepPart::Access &access : *accesses) {
        access.buffer = wholeOf(access.buffer);
        for (BufferId &source : access.sources)
          source = wholeOf(source);
      }
  return parts;
}

BufferSet Plan::readsIn(Phase phase) const {
  BufferSet isRead(buffers.size());
  for (const Step &step : steps)
    if (step.phase == phase)
      for (const StepPart &part : wholePartsOf(step))
        for (const StepPart::Access &read : part.reads)
          isRead[read.buffer] = true;
  return isRead;
}

GemmShape Plan::shapeOf(const Gemm &gemm, const Dims &dims) const {
  if (gemm.groups)
    return shapeOf(gemm, dims, {.rows = ceilDiv(groupedRowsOf(gemm, dims), gemm.groups->count)},
                   /*accumulate=*/false);
  GemmShape shape = wholeShapeOf(*this, gemm, dims);
  if (const std::optional<Gemm::Tuned> &tuned = gemm.tuned;
      tuned && tuned->m == shape.m && tuned->n == shape.n && tuned->k == shape.k)
    shape.algorithm = tuned->algorithm;
  return shape;
}

std::int64_t Plan::groupedRowsOf(const Gemm &gemm, const Dims &dims) const {
  const GemmShape whole = wholeShapeOf(*this, gemm, dims);
  return gemm.groupsDepth ? whole.k : whole.m;
}

GemmShape Plan::shapeOf(const Gemm &gemm, const Dims &dims, const RowGroup &group,
                        bool accumulate) const {
  GemmShape shape = wholeShapeOf(*this, gemm, dims);
  shape.accumulate = accumulate;
  shape.isGroup = true;
  shape.dynamicM = !gemm.groupsDepth;
  shape.dynamicK = gemm.groupsDepth;
  if (gemm.groupsDepth) {
    shape.m /= gemm.calls();
    shape.k = group.rows;
    return shape;
  }
  const std::int64_t padded = roundUp(group.rows, gpuPadding),
                     room = shape.m + buffers[gemm.result].spareRows - group.first;
  shape.m = padsRows(*this, gemm) && !accumulate && padded <= room ? padded : group.rows;
  return shape;
}

// The plan is never destroyed, because a user's global `Context` may outlive every static.
const Plan &stepEndPlan() {
  static const Plan &plan = *new Plan{
      .dimCount = 2,
      .buffers = {{.role = Role::External, .name = "newest amaxes", .rows = {.dims = {0}}},
                  {.role = Role::External, .name = "histories", .rows = {.dims = {1}}}},
      .steps = {{Phase::Update,
                 "append_amaxes",
                 builtin::AppendAmaxes{{.to = 0, .from = 1}},
                 {.ends = {"it ends the step"}}}}};
  return plan;
}

Dims stepEndDims(const Plan &model) {
  Dims dims = {0, 0};
  for (const HistoryPort &port : model.histories) {
    const HistorySpec &spec = model.buffers[port.history].history;
    dims[0] += spec.count();
    dims[1] += spec.count() * spec.length;
  }
  return dims;
}

std::int64_t countTiles(const StepPart &part, std::int64_t rows) {
  const std::int64_t bands = part.tileRows == 0 ? 1 : ceilDiv(rows, part.tileRows);
  return Shape{std::max<std::int64_t>(bands, 1), part.strips}.elements();
}

std::int64_t countTiles(const StepPart &part, std::int64_t rows, const Grouping &groups) {
  if (!groups.ends)
    return groups.count * countTiles(part, rows / groups.count);
  // The rows after the last end are one more group.
  const std::int64_t bands =
      part.tileRows == 0 ? groups.count + 1 : firstSlotOf(groups.count + 1, rows, part.tileRows);
  return Shape{bands, part.strips}.elements();
}

} // namespace f8c
