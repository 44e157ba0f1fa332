#include "lib/plan/Plan.h"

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
}

BufferSet Plan::readsIn(Phase phase) const {
  BufferSet isRead(buffers.size());
  for (const Step &step : steps)
    if (step.phase == phase)
      for (const StepPart &part : step.parts())
        for (const StepPart::Access &read : part.reads)
          isRead[read.buffer] = true;
  return isRead;
}

GemmShape Plan::shapeOf(const Gemm &gemm, const Dims &dims) const {
  const Buffer &lhs = buffers[gemm.lhs.matrix], &result = buffers[gemm.result];
  const Extent &depth = gemm.lhs.transposed ? lhs.rows : lhs.columns;
  GemmShape shape{.m = result.rows.at(dims),
                  .n = result.columns.at(dims),
                  .k = depth.at(dims),
                  .lhs = lhs.type,
                  .rhs = buffers[gemm.rhs.matrix].type,
                  .result = result.type,
                  .transposedLhs = gemm.lhs.transposed,
                  .transposedRhs = gemm.rhs.transposed,
                  .bias = gemm.bias.has_value(),
                  .fastAccum = gemm.fastAccum,
                  .lhsScales = gemm.lhs.layout,
                  .rhsScales = gemm.rhs.layout,
                  // A caller's own float8 is an operand only where padding would add nothing.
                  .padding = std::max(lhs.padding, buffers[gemm.rhs.matrix].padding),
                  .dynamicM = result.rows.isDynamic(),
                  .dynamicK = depth.isDynamic()};
  if (const std::optional<Gemm::Tuned> &tuned = gemm.tuned;
      tuned && tuned->m == shape.m && tuned->n == shape.n && tuned->k == shape.k)
    shape.algorithm = tuned->algorithm;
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
  Dims dims = {std::ssize(model.histories), 0};
  for (const HistoryPort &port : model.histories)
    dims[1] += model.buffers[port.history].history.length;
  return dims;
}

std::int64_t countTiles(const StepPart &part, std::int64_t rows) {
  const std::int64_t bands = part.tileRows == 0 ? 1 : ceilDiv(rows, part.tileRows);
  return Shape{std::max<std::int64_t>(bands, 1), part.strips}.elements();
}

} // namespace f8c
