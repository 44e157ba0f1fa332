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
    requireValid(buffer.role <= Role::UsedAmax && buffer.type <= DType::F8E5M2, "buffer");
    requireValid(isWithin(buffer.padding, 1, maxColumns), "padding");
    verifyExtent(plan, buffer.rows);
    verifyExtent(plan, buffer.columns);
    for (const std::int64_t size : buffer.shape)
      requireValid(size >= -static_cast<std::int64_t>(plan.dimCount), "shape");
    if (buffer.role == Role::History)
      requireValid(isWithin(buffer.history.length, 1, maxHistory) &&
                       histories.insert(buffer.name).second,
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
      requireValid(access.coverage >= 0 && access.coverage <= 1, "cost");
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

void verifyGemm(const Plan &plan, const Gemm &gemm) {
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
    verifyExtent(plan, dispatch->rows);
    for (const Extent &extent : dispatch->extents)
      verifyExtent(plan, extent);
  } else if (const auto *gemm = step.as<Gemm>()) {
    verifyGemm(plan, *gemm);
  } else if (const auto *spread = step.asBuiltin<builtin::SpreadScales>()) {
    verifySpread(plan, *spread);
  } else if (const auto *probe = step.as<Probe>()) {
    requireValid(probe->blockRows >= 0 && probe->blockColumns >= 0, "probe");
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
