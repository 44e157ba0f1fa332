#include "lib/plan/Verify.h"

#include "lib/support/Fail.h"
#include "lib/support/Limits.h"
#include "lib/support/Shape.h"

#include <set>
#include <tuple>

namespace f8c {
namespace {

bool isWithin(std::int64_t value, std::int64_t least, std::int64_t most) {
  return value >= least && value <= most;
}

void verifyExtent(const Plan &plan, const Extent &extent) {
  requireValid(extent.factor >= 0 && isWithin(extent.divisor, 1, maxElements) &&
                   extent.dims.size() < Shape::maxRank,
               "size");
  for (const std::uint32_t dim : extent.dims)
    requireValid(dim < plan.dimCount, "dimension");
}

void verifyBuffers(const Plan &plan) {
  std::set<std::string_view> histories;
  for (const Buffer &buffer : plan.buffers) {
    requireValid(buffer.role <= Role::UsedAmax && buffer.type <= DType::I64, "buffer");
    requireValid(isWithin(buffer.padding, 1, maxColumns), "padding");
    verifyExtent(plan, buffer.rows);
    verifyExtent(plan, buffer.columns);
    for (const std::int64_t size : buffer.shape)
      requireValid(size >= -static_cast<std::int64_t>(plan.dimCount), "shape");
    if (const std::optional<Buffer::Groups> &groups = buffer.groups) {
      const auto [granule, granuleBytes, groupBytes] = groups->strides;
      verifyExtent(plan, groups->rows);
      requireValid(isWithin(groups->count, 1, maxGroups) && isWithin(granule, 1, maxColumns) &&
                       isWithin(granuleBytes, 0, maxElements) &&
                       isWithin(groupBytes, 0, maxElements),
                   "group");
    }
    if (buffer.role == Role::History)
      requireValid(isWithin(buffer.history.length, 1, maxHistory) &&
                       buffer.history.groups <= maxGroups && histories.insert(buffer.name).second,
                   "history");
  }
  for (const Buffer &buffer : plan.buffers)
    if (buffer.role == Role::Record || buffer.role == Role::UsedAmax)
      requireValid(histories.contains(buffer.name), "record");
}

void verifyPart(const Plan &plan, const StepPart &part) {
  for (const auto *accesses : {&part.writes, &part.reads})
    for (const StepPart::Access &access : *accesses) {
      requireValid(access.buffer < plan.buffers.size(), "buffer index");
      requireValid(access.coverage >= 0 && access.coverage <= maxChoices, "cost");
    }
  requireValid(part.flopsPerRow >= 0, "cost");
  requireValid(isWithin(part.tileRows, 0, maxElements) && part.rows.value_or(0) <= maxElements &&
                   isWithin(part.strips, 1, maxColumns),
               "tile");
}

void verifyLayout(const ScaleLayout &layout) {
  requireValid(isWithin(layout.rows, layout.hasBlocks() ? 1 : 0, maxColumns) &&
                   isWithin(layout.depth, 0, maxColumns) && isWithin(layout.padding, 1, maxColumns),
               "grid of scales");
}

void verifySpread(const Plan &plan, const builtin::SpreadScales &spread) {
  verifyExtent(plan, spread.rows);
  verifyExtent(plan, spread.columns);
  verifyLayout(spread.layout);
  requireValid(isWithin(spread.blockRows, 0, maxColumns) &&
                   isWithin(spread.blockColumns, 0, maxColumns),
               "grid of scales");
}

/// Returns the number of groups in a table of ends.
std::int64_t verifyEnds(const Plan &plan, BufferId id) {
  const Buffer &table = plan.buffers[id];
  requireValid(table.type == DType::I32 && !table.columns.isDynamic() &&
                   table.columns.divisor == 1 && isWithin(table.columns.factor, 1, maxGroups),
               "table of group ends");
  return table.columns.factor;
}

void verifyGrouping(const Plan &plan, const std::optional<Grouping> &groups) {
  requireValid(!groups || (isWithin(groups->count, 1, maxGroups) &&
                           (!groups->ends || verifyEnds(plan, *groups->ends) == groups->count)),
               "group");
}

void verifyGemm(const Plan &plan, const Gemm &gemm) {
  verifyGrouping(plan, gemm.groups);
  verifyLayout(gemm.lhs.layout);
  verifyLayout(gemm.rhs.layout);
  if (const std::optional<WeightOrigin> &origin = gemm.rhsOrigin)
    requireValid(origin->parameter < plan.buffers.size() &&
                     plan.buffers[origin->parameter].role == Role::Parameter &&
                     isWithin(origin->blockRows, 0, maxColumns) &&
                     isWithin(origin->blockColumns, 0, maxColumns),
                 "origin");
}

void verifyStep(const Plan &plan, const Step &step) {
  requireValid(step.phase <= Phase::Backward, "phase");
  for (const StepPart &part : step.parts())
    verifyPart(plan, part);
  if (const auto *dispatch = step.as<Dispatch>()) {
    verifyGrouping(plan, dispatch->groups);
    verifyExtent(plan, dispatch->rows);
    for (const Extent &extent : dispatch->extents)
      verifyExtent(plan, extent);
  } else if (const auto *gemm = step.as<Gemm>()) {
    verifyGemm(plan, *gemm);
  } else if (const auto *spread = step.asBuiltin<builtin::SpreadScales>()) {
    verifySpread(plan, *spread);
  } else if (const auto *check = step.asBuiltin<builtin::CheckEnds>()) {
    verifyEnds(plan, check->to);
    verifyExtent(plan, check->rows);
  } else if (const auto *route = step.asBuiltin<builtin::Route>()) {
    verifyEnds(plan, route->ends);
  } else if (const auto *probe = step.as<Probe>()) {
    verifyGrouping(plan, probe->groups);
    requireValid(probe->blockRows >= 0 && probe->blockColumns >= 0, "probe");
  }
}

void verifyLoops(const Plan &plan) {
  for (const ChunkLoop &loop : plan.loops) {
    verifyExtent(plan, loop.rows);
    requireValid(loop.dim < plan.dimCount && isWithin(loop.chunk, 1, maxColumns), "loop");
  }
  for (const Buffer &buffer : plan.buffers)
    if (const std::optional<BufferId> whole = buffer.whole)
      requireValid(buffer.role == Role::Temporary && findLoop(plan, buffer) &&
                       *whole < plan.buffers.size() && !findLoop(plan, plan.buffers[*whole]),
                   "chunk");

  std::set<std::uint32_t> begun;
  std::optional<std::uint32_t> last;
  for (const Step &step : plan.steps) {
    const std::optional<std::uint32_t> loop = findLoop(plan, step);
    requireValid(!loop ||
                     (step.phase == Phase::Forward && (loop == last || begun.insert(*loop).second)),
                 "loop");
    last = loop;
  }
}

} // namespace

void requireValid(bool holds, std::string_view what) {
  if (!holds)
    fail("it is damaged: its plan has an invalid {}", what);
}

void verify(const Plan &plan) {
  requireValid(plan.dimCount <= plan.buffers.size() * Shape::maxRank, "number of dimensions");
  verifyBuffers(plan);
  for (const DerivedDim &derived : plan.derivedDims)
    requireValid(derived.dim < plan.dimCount && derived.source < plan.dimCount &&
                     isWithin(derived.divisor, 1, maxElements),
                 "dimension");
  for (const Step &step : plan.steps)
    verifyStep(plan, step);
  verifyLoops(plan);
  for (const Kernel &kernel : plan.kernels)
    requireValid(isWithin(kernel.columns, 1, maxColumns), "kernel");
}

void verifySameSignature(const Plan &a, const Plan &b) {
  auto signatureOf = [](const Plan &plan) {
    std::vector<std::tuple<BufferId, Role, std::string_view>> signature;
    for (BufferId id = 0; id < plan.buffers.size(); ++id)
      if (const Buffer &buffer = plan.buffers[id]; buffer.role != Role::Temporary)
        signature.emplace_back(id, buffer.role, buffer.name);
    return signature;
  };
  requireValid(a.dimCount == b.dimCount && signatureOf(a) == signatureOf(b), "signature");
}

} // namespace f8c
