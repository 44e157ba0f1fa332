#include "lib/plan/Plan.h"

#include "lib/numerics/Formats.h"
#include "lib/support/Fail.h"
#include "lib/support/Limits.h"
#include "lib/support/Shape.h"

#include <unordered_map>

namespace f8c {
namespace {

using format::Role;

void require(bool holds, std::string_view what) {
  if (!holds)
    fail("it is damaged: its plan has an invalid {}", what);
}

void verifyExtent(const format::ExtentT &extent, const format::PlanT &plan) {
  require(extent.factor >= 0 && extent.divisor > 0 && extent.divisor <= maxElements &&
              extent.dims.size() < Shape::maxRank,
          "size");
  for (std::uint32_t dim : extent.dims)
    require(dim < plan.dims, "dimension");
}

void verifyBuffer(const format::PlanT &plan, BufferId id) {
  const format::BufferT &buffer = *plan.buffers[id];
  require(buffer.role <= Role::UsedAmax && buffer.type <= format::Type::F8E5M2, "buffer");
  require(buffer.padding > 0 && buffer.padding <= maxColumns, "padding");
  verifyExtent(*buffer.rows, plan);
  verifyExtent(*buffer.columns, plan);
  for (std::int64_t size : buffer.shape)
    require(size >= -static_cast<std::int64_t>(plan.dims), "shape");
  if (buffer.role == Role::History)
    require(buffer.history > 0 && buffer.history <= maxHistory, "history");
  if (buffer.role == Role::Record || buffer.role == Role::UsedAmax)
    require(findPartner(plan, id, Role::History).has_value(), "record");
}

void verifyScales(const format::ScalesT *scales) {
  if (!scales)
    return;
  for (const std::int64_t size : {scales->rows, scales->depth})
    require(size >= 0 && size <= maxColumns, "grid of scales");
  require(scales->padding > 0 && scales->padding <= maxColumns &&
              (scales->depth == 0 || scales->rows > 0),
          "grid of scales");
}

void verifyParts(const format::LaunchT &launch, const format::StepT &step) {
  std::size_t writes = 0, reads = 0;
  for (const auto &part : launch.parts) {
    writes += part->writes;
    reads += part->reads;
    require(part->row_flops >= 0, "cost");
    require(part->tile_rows >= 0 && part->tile_rows <= maxElements && part->rows <= maxElements &&
                part->strips > 0 && part->strips <= maxColumns,
            "tile");
  }
  require(writes > 0 && writes == step.writes.size() && reads == step.reads.size(), "launch");
  require(launch.coverage.size() == writes + reads, "cost");
  for (const double share : launch.coverage)
    require(share >= 0 && share <= 1, "cost");
}

void verifyStep(const format::StepT &step, const format::TargetT &target) {
  const format::PlanT &plan = *target.plan;
  require(step.phase <= format::Phase::Backward, "phase");
  for (const auto *ids : {&step.writes, &step.reads})
    for (BufferId id : *ids)
      require(id < plan.buffers.size(), "buffer index");
  if (const format::LaunchT *launch = step.work.AsLaunch()) {
    require(launch->kernel < target.kernels.size(), "kernel index");
    require(launch->sources.size() == step.writes.size(), "launch");
    for (const auto &sources : launch->sources)
      for (std::uint32_t position : sources->reads)
        require(position < step.reads.size(), "launch");
    verifyParts(*launch, step);
    for (const auto &extent : launch->extents)
      verifyExtent(*extent, plan);
    return verifyExtent(*launch->rows, plan);
  }
  if (const format::ProbeT *probe = step.work.AsProbe())
    return require(step.writes.empty() && step.reads.size() == 3 && probe->block_rows >= 0 &&
                       probe->block_columns >= 0,
                   "probe");
  const format::GemmT *gemm = step.work.AsGemm();
  require(gemm && step.writes.size() == 1 && !step.reads.empty(), "step");
  const bool scaled = isFloat8(typeOf(*plan.buffers[step.reads[0]]));
  require(step.reads.size() == (scaled ? 4U : 2U) + (gemm->bias ? 1 : 0), "GEMM");
  verifyScales(gemm->lhs_scales.get());
  verifyScales(gemm->rhs_scales.get());
  if (const format::OriginT *origin = gemm->rhs_origin.get())
    require(origin->parameter < plan.buffers.size() &&
                plan.buffers[origin->parameter]->role == Role::Parameter &&
                std::min(origin->block_rows, origin->block_columns) >= 0 &&
                std::max(origin->block_rows, origin->block_columns) <= maxColumns,
            "origin");
}

} // namespace

std::int64_t evaluate(const format::ExtentT &extent, const Dims &dims) {
  Shape factors = {extent.factor};
  for (std::uint32_t dim : extent.dims)
    factors.append(dims[dim]);
  return ceilDiv(factors.elements(), extent.divisor);
}

std::size_t byteSize(const format::BufferT &buffer, const Dims &dims) {
  return byteSize(typeOf(buffer), {roundUp(evaluate(*buffer.rows, dims), buffer.padding),
                                   roundUp(evaluate(*buffer.columns, dims), buffer.padding)});
}

std::int64_t countTiles(const format::PartT &part, std::int64_t rows) {
  const std::int64_t bands = part.tile_rows == 0 ? 1 : ceilDiv(rows, part.tile_rows);
  return Shape{std::max<std::int64_t>(bands, 1), part.strips}.elements();
}

Dims dimsForTokens(const format::PlanT &plan, std::int64_t tokens) {
  Dims dims(plan.dims, tokens);
  for (BufferId id : buffersWithRole(plan, Role::Argument)) {
    std::optional<std::int64_t> previous;
    for (const std::int64_t size : plan.buffers[id]->shape) {
      if (size < 0 && previous && *previous != size)
        dims[-1 - *previous] = 1;
      if (size < 0)
        previous = size;
    }
  }
  for (const auto &derived : plan.derived)
    dims[derived->dim] = ceilDiv(dims[derived->source], derived->divisor);
  return dims;
}

void deriveDims(const format::PlanT &plan, Dims &dims) {
  for (const auto &derived : plan.derived) {
    const std::int64_t rows = dims[derived->source], blocks = ceilDiv(rows, derived->divisor);
    if (dims[derived->dim] != Shape::dynamic && dims[derived->dim] != blocks)
      fail("expected what is combined with the scales of {} rows to have {} rows, but got {}", rows,
           blocks, dims[derived->dim]);
    dims[derived->dim] = blocks;
  }
}

std::vector<BufferId> buffersWithRole(const format::PlanT &plan, Role role) {
  std::vector<BufferId> ids;
  for (BufferId id = 0; id < plan.buffers.size(); ++id)
    if (plan.buffers[id]->role == role)
      ids.push_back(id);
  return ids;
}

std::optional<BufferId> findPartner(const format::PlanT &plan, BufferId owner, Role role) {
  // Nearest first, since a history and its record are neighbours. Below 0, an id wraps around.
  for (BufferId distance = 0; distance < plan.buffers.size(); ++distance)
    for (const BufferId id : {owner - distance, owner + distance})
      if (id < plan.buffers.size() && plan.buffers[id]->role == role &&
          plan.buffers[id]->name == plan.buffers[owner]->name)
        return id;
  return std::nullopt;
}

std::vector<bool> buffersReadIn(const format::PlanT &plan, format::Phase phase) {
  std::vector<bool> read(plan.buffers.size());
  for (const auto &step : plan.steps)
    if (step->phase == phase)
      for (BufferId id : step->reads)
        read[id] = true;
  return read;
}

std::vector<Port> findPorts(const format::PlanT &plan, Role role) {
  const Role gradientRole = role == Role::Result ? Role::ResultGradient : Role::Gradient;
  const std::vector<bool> isRead = buffersReadIn(plan, format::Phase::Backward);
  std::vector<Port> ports;
  std::unordered_map<std::string_view, std::optional<BufferId>> gradients;
  for (BufferId id : buffersWithRole(plan, gradientRole))
    gradients.try_emplace(plan.buffers[id]->name, id);
  for (BufferId id : buffersWithRole(plan, role))
    ports.push_back({id, gradients[plan.buffers[id]->name], isRead[id]});
  return ports;
}

std::string describe(const format::BufferT &buffer) {
  if (buffer.role == Role::Temporary || buffer.role == Role::Gathered)
    return buffer.name;
  constexpr std::array kinds = {"",        "argument",        "parameter",
                                "result",  "the gradient of", "the gradient of",
                                "history", "history",         "history"};
  return fmt::format("{} '{}'", kinds.at(static_cast<std::size_t>(buffer.role)), buffer.name);
}

Shape shapeOf(const format::BufferT &buffer, const Dims &dims) {
  Shape shape;
  for (std::int64_t size : buffer.shape)
    shape.append(size < 0 ? dims[-1 - size] : size);
  return shape;
}

void matchShape(const format::BufferT &buffer, const Shape &shape, Dims &dims) {
  const Shape known = shapeOf(buffer, dims);
  for (std::size_t axis = 0; axis < std::min(shape.rank(), known.rank()); ++axis)
    if (known[axis] == Shape::dynamic)
      dims[-1 - buffer.shape[axis]] = std::max<std::int64_t>(shape[axis], 0);
  if (shape != shapeOf(buffer, dims))
    fail("expected {} to have shape {}, but got {}", describe(buffer), toString(known),
         toString(shape));
}

void verifyTarget(const format::TargetT &target) {
  const format::PlanT &plan = *target.plan;
  require(plan.dims <= plan.buffers.size() * Shape::maxRank, "number of dimensions");
  for (BufferId id = 0; id < plan.buffers.size(); ++id)
    verifyBuffer(plan, id);
  for (const auto &derived : plan.derived)
    require(std::max(derived->dim, derived->source) < plan.dims && derived->divisor > 0 &&
                derived->divisor <= maxElements,
            "dimension");
  for (const auto &step : plan.steps)
    verifyStep(*step, target);
  for (const auto &kernel : target.kernels)
    require(kernel->columns > 0 && kernel->columns <= maxColumns, "kernel");
}

void verifySameSignature(const format::PlanT &a, const format::PlanT &b) {
  auto signatureOf = [](const format::PlanT &plan) {
    std::vector<std::tuple<BufferId, Role, std::string_view>> signature;
    for (BufferId id = 0; id < plan.buffers.size(); ++id)
      if (const format::BufferT &buffer = *plan.buffers[id]; buffer.role != Role::Temporary)
        signature.emplace_back(id, buffer.role, buffer.name);
    return signature;
  };
  require(a.dims == b.dims && signatureOf(a) == signatureOf(b), "signature");
}

} // namespace f8c
