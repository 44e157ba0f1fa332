#include "lib/io/StoredPlan.h"

#include "lib/numerics/NumberFormat.h"
#include "lib/plan/Verify.h"

#include <algorithm>

#include <span>

namespace f8c {
namespace {

/// Makes a table from its fields, in the order of Artifact.fbs.
template <typename Table, typename... Fields>
std::unique_ptr<Table> table(Fields... fields) {
  return std::make_unique<Table>(Table{{}, std::move(fields)...});
}

/// Appends a table, for those that hold other tables and so are not aggregates.
template <typename Table>
Table &append(std::vector<std::unique_ptr<Table>> &tables) {
  return *tables.emplace_back(std::make_unique<Table>());
}

Extent read(const format::ExtentT &stored) { return {stored.factor, stored.dims, stored.divisor}; }
std::unique_ptr<format::ExtentT> write(const Extent &extent) {
  return table<format::ExtentT>(extent.factor, extent.dims, extent.divisor);
}

ScaleLayout read(const std::unique_ptr<format::ScalesT> &stored) {
  if (!stored)
    return {};
  return {stored->rows,     stored->depth, stored->padding,
          stored->by_depth, stored->tiled, stored->powers_of_two};
}
std::unique_ptr<format::ScalesT> write(const ScaleLayout &layout) {
  return table<format::ScalesT>(layout.rows, layout.depth, layout.byDepth, layout.padding,
                                layout.tiled, layout.powersOfTwo);
}

Buffer read(const format::BufferT &stored) {
  std::optional<Buffer::Groups> groups;
  if (const auto &own = stored.groups)
    groups = {own->count, read(*own->rows), {own->granule, own->granule_bytes, own->group_bytes}};
  return {.role = static_cast<Role>(stored.role),
          .name = stored.name,
          .type = static_cast<DType>(stored.type),
          .rows = read(*stored.rows),
          .columns = read(*stored.columns),
          .padding = stored.padding,
          .shape = stored.shape,
          .zeroed = stored.zeroed,
          .history = {stored.history, stored.most_recent, stored.only_guesses,
                      groups && stored.history > 0 ? static_cast<std::uint32_t>(groups->count) : 0},
          .groups = groups,
          .whole = stored.whole};
}
void write(const Buffer &buffer, format::BufferT &stored) {
  stored.role = static_cast<format::Role>(buffer.role);
  stored.name = buffer.name;
  stored.type = static_cast<format::Type>(buffer.type);
  stored.rows = write(buffer.rows);
  stored.columns = write(buffer.columns);
  stored.padding = buffer.padding;
  stored.shape = buffer.shape;
  stored.zeroed = buffer.zeroed;
  stored.whole = buffer.whole;
  stored.history = buffer.history.length;
  stored.most_recent = buffer.history.mostRecent;
  stored.only_guesses = buffer.history.onlyGuesses;
  if (const std::optional<Buffer::Groups> &groups = buffer.groups) {
    stored.groups = std::make_unique<format::BufferGroupsT>();
    stored.groups->count = groups->count;
    stored.groups->rows = write(groups->rows);
    stored.groups->granule = groups->strides.granule;
    stored.groups->granule_bytes = groups->strides.granuleBytes;
    stored.groups->group_bytes = groups->strides.groupBytes;
  }
}

std::optional<Grouping> groupingOf(const format::StepT &step) {
  requireValid(!step.reads_ends || (step.groups != 0 && !step.reads.empty()), "group");
  if (step.groups == 0)
    return std::nullopt;
  return {{step.groups, step.reads_ends ? std::optional(step.reads.back()) : std::nullopt}};
}

// A file lists the writes and the reads of all parts in one run each, and sources by position.
Dispatch read(const format::LaunchT &stored, const format::StepT &step) {
  const std::size_t writes = step.writes.size(), reads = step.reads.size();
  requireValid(writes > 0 && stored.sources.size() == writes, "launch");
  requireValid(stored.coverage.size() == writes + reads, "cost");
  Dispatch dispatch{
      .kernel = stored.kernel, .rows = read(*stored.rows), .groups = groupingOf(step)};
  for (const auto &extent : stored.extents)
    dispatch.extents.push_back(read(*extent));
  std::size_t nextWrite = 0, nextRead = 0;
  for (const auto &own : stored.parts) {
    requireValid(own->writes <= writes - nextWrite && own->reads <= reads - nextRead, "launch");
    StepPart part{.rows = own->rows < 0 ? std::nullopt : std::optional(own->rows),
                  .flopsPerRow = own->row_flops,
                  .tileRows = own->tile_rows,
                  .strips = own->strips};
    for (; part.writes.size() < own->writes; ++nextWrite) {
      part.writes.push_back({step.writes[nextWrite], stored.coverage[nextWrite]});
      for (const std::uint32_t position : stored.sources[nextWrite]->reads) {
        requireValid(position < reads, "launch");
        part.writes.back().sources.push_back(step.reads[position]);
      }
    }
    for (; part.reads.size() < own->reads; ++nextRead)
      part.reads.push_back({step.reads[nextRead], stored.coverage[writes + nextRead]});
    dispatch.parts.push_back(std::move(part));
  }
  requireValid(nextWrite == writes && nextRead == reads, "launch");
  return dispatch;
}
format::LaunchT write(const Dispatch &dispatch, const format::StepT &step) {
  format::LaunchT stored;
  stored.kernel = dispatch.kernel;
  stored.rows = write(dispatch.rows);
  for (const Extent &extent : dispatch.extents)
    stored.extents.push_back(write(extent));
  for (const StepPart &part : dispatch.parts) {
    stored.parts.push_back(table<format::PartT>(static_cast<std::uint32_t>(part.writes.size()),
                                                static_cast<std::uint32_t>(part.reads.size()),
                                                part.rows.value_or(-1), part.flopsPerRow,
                                                part.tileRows, part.strips));
    for (const StepPart::Access &each : part.writes) {
      stored.coverage.push_back(each.coverage);
      for (format::SourcesT &sources = append(stored.sources); const BufferId id : each.sources)
        sources.reads.push_back(std::ranges::find(step.reads, id) - step.reads.begin());
    }
  }
  for (const StepPart &part : dispatch.parts)
    for (const StepPart::Access &each : part.reads)
      stored.coverage.push_back(each.coverage);
  return stored;
}

// A file lists the operands in the order of `Gemm::operands`.
Gemm read(const format::GemmT &stored, const format::StepT &step, const Plan &plan) {
  const std::optional<Grouping> groups = groupingOf(step);
  const std::span reads(step.reads.data(), step.reads.size() - (step.reads_ends ? 1 : 0));
  requireValid(step.writes.size() == 1 && !reads.empty(), "step");
  requireValid(groups.has_value() == step.reads_ends && (groups || !stored.groups_depth), "group");
  requireValid(reads[0] < plan.buffers.size(), "buffer index");
  requireValid(plan.buffers[reads[0]].type <= DType::F8E5M2, "buffer");
  const bool isScaled = isFloat8(plan.buffers[reads[0]].type);
  requireValid(reads.size() == (isScaled ? 4U : 2U) + (stored.bias ? 1 : 0), "GEMM");
  auto scales = [&](int at) { return isScaled ? std::optional(reads[at]) : std::nullopt; };
  Gemm gemm{.result = step.writes[0],
            .lhs = {reads[0], scales(2), read(stored.lhs_scales), stored.transposed_lhs},
            .rhs = {reads[1], scales(3), read(stored.rhs_scales), stored.transposed_rhs},
            .bias = stored.bias ? std::optional(reads.back()) : std::nullopt,
            .fastAccum = stored.fast_accum,
            .groups = groups,
            .groupsDepth = stored.groups_depth};
  if (const auto &origin = stored.rhs_origin)
    gemm.rhsOrigin = {origin->parameter, origin->cast, origin->transposed, origin->block_rows,
                      origin->block_columns};
  if (const auto &tuned = stored.tuned)
    gemm.tuned = {tuned->m, tuned->n, tuned->k, {tuned->library, tuned->algorithm}};
  return gemm;
}
format::GemmT write(const Gemm &gemm, const std::string &name) {
  format::GemmT stored;
  stored.name = name;
  stored.transposed_lhs = gemm.lhs.transposed;
  stored.transposed_rhs = gemm.rhs.transposed;
  stored.bias = gemm.bias.has_value();
  stored.fast_accum = gemm.fastAccum;
  stored.groups_depth = gemm.groupsDepth;
  stored.lhs_scales = write(gemm.lhs.layout);
  stored.rhs_scales = write(gemm.rhs.layout);
  if (const auto &origin = gemm.rhsOrigin)
    stored.rhs_origin = table<format::OriginT>(origin->parameter, origin->cast, origin->transposed,
                                               origin->blockRows, origin->blockColumns);
  if (const auto &tuned = gemm.tuned)
    stored.tuned = table<format::TunedT>(tuned->m, tuned->n, tuned->k, tuned->algorithm.library,
                                         tuned->algorithm.index);
  return stored;
}

builtin::SpreadScales read(const format::SpreadScalesT &stored, const format::StepT &step) {
  requireValid(step.writes.size() == 1 && step.reads.size() <= 1, "step");
  return {.to = step.writes[0],
          .from = step.reads.empty() ? std::nullopt : std::optional(step.reads[0]),
          .rows = read(*stored.rows),
          .columns = read(*stored.columns),
          .blockRows = stored.block_rows,
          .blockColumns = stored.block_columns,
          .transposed = stored.transposed,
          .layout = read(stored.layout)};
}
format::SpreadScalesT write(const builtin::SpreadScales &spread) {
  format::SpreadScalesT stored;
  stored.rows = write(spread.rows);
  stored.columns = write(spread.columns);
  stored.block_rows = spread.blockRows;
  stored.block_columns = spread.blockColumns;
  stored.transposed = spread.transposed;
  stored.layout = write(spread.layout);
  return stored;
}

Step read(const format::StepT &stored, const Plan &plan) {
  const auto phase = static_cast<Phase>(stored.phase);
  if (const format::LaunchT *launch = stored.work.AsLaunch()) {
    requireValid(launch->kernel < plan.kernels.size(), "kernel index");
    return {phase, plan.kernels[launch->kernel].name(), read(*launch, stored)};
  }
  if (const format::GemmT *gemm = stored.work.AsGemm())
    return {phase, gemm->name, read(*gemm, stored, plan)};
  if (const format::SpreadScalesT *spread = stored.work.AsSpreadScales())
    return {phase, std::string(builtin::SpreadScales::name), read(*spread, stored)};
  if (const format::CheckEndsT *check = stored.work.AsCheckEnds()) {
    requireValid(stored.writes.size() == 1 && stored.reads.size() == 1, "step");
    return {phase, std::string(builtin::CheckEnds::name),
            builtin::CheckEnds{{stored.writes[0], stored.reads[0]}, read(*check->rows)}};
  }
  if (const format::RouteT *route = stored.work.AsRoute()) {
    requireValid(stored.writes.size() == 3 && stored.reads.size() == 1, "step");
    return {phase, std::string(builtin::Route::name),
            builtin::Route{stored.writes[0], stored.writes[1], stored.writes[2], stored.reads[0],
                           route->allow_none}};
  }
  const format::ProbeT *probe = stored.work.AsProbe();
  requireValid(probe && stored.writes.empty() &&
                   stored.reads.size() == (stored.reads_ends ? 4U : 3U),
               "step");
  return {phase, probe->name,
          Probe{stored.reads[0], stored.reads[1], stored.reads[2], probe->block_rows,
                probe->block_columns, probe->transposed, groupingOf(stored)}};
}
void write(const Step &step, format::StepT &stored) {
  stored.phase = static_cast<format::Phase>(step.phase);
  for (const StepPart &part : step.parts()) {
    for (const StepPart::Access &each : part.writes)
      stored.writes.push_back(each.buffer);
    for (const StepPart::Access &each : part.reads)
      stored.reads.push_back(each.buffer);
  }
  if (const std::optional<Grouping> groups = step.grouping()) {
    stored.groups = groups->count;
    stored.reads_ends = groups->ends.has_value();
  }
  if (const auto *dispatch = step.as<Dispatch>()) {
    stored.work.Set(write(*dispatch, stored));
  } else if (const auto *gemm = step.as<Gemm>()) {
    stored.work.Set(write(*gemm, step.name));
  } else if (const auto *spread = step.asBuiltin<builtin::SpreadScales>()) {
    stored.work.Set(write(*spread));
  } else if (const auto *check = step.asBuiltin<builtin::CheckEnds>()) {
    format::CheckEndsT work;
    work.rows = write(check->rows);
    stored.work.Set(std::move(work));
  } else if (const auto *route = step.asBuiltin<builtin::Route>()) {
    stored.work.Set(format::RouteT{{}, route->allowNone});
  } else if (const auto *probe = step.as<Probe>()) {
    stored.work.Set(
        format::ProbeT{{}, step.name, probe->blockRows, probe->blockColumns, probe->transposed});
  }
}

} // namespace

CompiledPlan fromStored(const format::TargetT &stored) {
  // A GPU can compile the source of a target whose name this f8c does not know.
  const TargetInfo unknown = stored.source.empty() ? TargetInfo() : TargetInfo::gpu(0);
  Plan plan{.target = TargetInfo::parse(stored.name).value_or(unknown),
            .dimCount = stored.plan->dims};
  for (const auto &derived : stored.plan->derived)
    plan.derivedDims.push_back({derived->dim, derived->source, derived->divisor});
  for (const auto &loop : stored.plan->loops)
    plan.loops.push_back({.dim = loop->dim, .rows = read(*loop->rows), .chunk = loop->chunk});
  for (const auto &kernel : stored.kernels)
    plan.kernels.push_back({kernel->symbol, kernel->columns, kernel->guarded});
  for (const auto &buffer : stored.plan->buffers)
    plan.add(read(*buffer));
  for (const auto &step : stored.plan->steps)
    plan.steps.push_back(read(*step, plan));
  verify(plan);
  plan.link();
  return {stored.name, std::move(plan), {stored.code.begin(), stored.code.end()}, stored.source};
}

std::unique_ptr<format::TargetT> toStored(const CompiledPlan &compiled) {
  const Plan &plan = compiled.plan;
  auto stored = std::make_unique<format::TargetT>();
  stored->name = compiled.targetName;
  stored->code.assign(compiled.code.begin(), compiled.code.end());
  stored->source = compiled.source;
  stored->plan = std::make_unique<format::PlanT>();
  stored->plan->dims = plan.dimCount;
  for (const auto &[dim, source, divisor] : plan.derivedDims)
    stored->plan->derived.push_back(table<format::DerivedDimT>(dim, source, divisor));
  for (const ChunkLoop &loop : plan.loops) {
    format::LoopT &own = append(stored->plan->loops);
    own.dim = loop.dim;
    own.rows = write(loop.rows);
    own.chunk = loop.chunk;
  }
  for (const auto &[symbol, columns, guarded] : plan.kernels)
    stored->kernels.push_back(table<format::KernelT>(symbol, columns, guarded));
  for (const Buffer &buffer : plan.buffers)
    write(buffer, append(stored->plan->buffers));
  for (const Step &step : plan.steps)
    write(step, append(stored->plan->steps));
  return stored;
}

} // namespace f8c
