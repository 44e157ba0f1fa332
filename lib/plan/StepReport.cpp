#include "lib/plan/StepReport.h"

#include "lib/support/Fail.h"
#include "lib/support/Shape.h"

#include <fmt/ranges.h>

#include <cmath>
#include <span>

namespace f8c {
namespace {

std::string_view kindOf(const Step &step) {
  constexpr std::array kinds = {"dispatch", "gemm", "collective", "builtin", "probe"};
  return kinds.at(step.work.index());
}

/// Whether a step is a launch, library call or collective when the caller's tensors are packed.
bool isListed(const Step &step) {
  using namespace builtin;
  return step.visit([]<typename Kind>(const Kind &work) {
    if constexpr (std::is_same_v<Kind, Pack>)
      return work.mode == Pack::Mode::Always;
    return !std::is_same_v<Kind, Fill> && !std::is_same_v<Kind, Unpack> &&
           !std::is_same_v<Kind, Poison> && !std::is_same_v<Kind, Probe>;
  });
}

// In a ring, each rank passes on the part of every other rank. An all-reduce does so twice.
std::int64_t bytesSent(const Plan &plan, const Collective &collective) {
  const bool gathers = collective.kind == Collective::Kind::AllGather;
  const auto whole = static_cast<std::int64_t>(
      plan.buffers[gathers ? collective.to : collective.from].bytesAt({}));
  if (collective.kind == Collective::Kind::AllReduce)
    return ceilDiv(2 * whole * (plan.ranks - 1), plan.ranks);
  return whole / plan.ranks * (plan.ranks - 1);
}

[[noreturn]] void failTooManyFlops() {
  fail("a GEMM would have more than 2^63 FLOPs; explain it with fewer tokens");
}

std::string declare(const Plan &plan, BufferId id, const Dims &dims) {
  const Buffer &buffer = plan.buffers[id];
  std::string text = fmt::format("  %{} = {} {}", id, nameOf(buffer.type),
                                 toString({buffer.rows.at(dims), buffer.columns.at(dims)}));
  if (!buffer.name.empty())
    text += fmt::format(" {}", buffer.describe());
  if (buffer.whole)
    text += fmt::format(" chunk of %{}", *buffer.whole);
  if (buffer.groups)
    text += fmt::format(" in {} groups", buffer.groups->count);
  if (const std::optional<Buffer::Slice> &slice = buffer.slice)
    text += fmt::format(" in {} at {}", plan.buffers[slice->parent].name, slice->offset);
  return text + "\n";
}

} // namespace

void StepLister::add(const Plan &plan, const Step &step, const Dims &dims, std::string_view phase,
                     const WriteMask &mask) {
  if (!isListed(step))
    return;
  for (const auto &[own, count] : runsOf(plan, step, dims)) {
    const std::size_t first = steps.size();
    addRun(plan, step, own, phase, mask);
    for (StepReport &report : std::span(steps).subspan(first)) {
      if (static_cast<double>(report.flops) * static_cast<double>(count) >= 0x1p63)
        failTooManyFlops();
      for (std::int64_t *figure : {&report.calls, &report.bytes, &report.flops})
        *figure *= count;
      if (step.loop)
        report.chunkRows = own[plan.loops[*step.loop].dim];
    }
  }
}

void StepLister::addRun(const Plan &plan, const Step &step, const Dims &dims,
                        std::string_view phase, const WriteMask &mask) {
  const Cost cost = costOf(plan, step, dims, mask);
  if (cost.flops >= 0x1p63)
    failTooManyFlops();
  const auto *gemm = step.as<Gemm>();
  const auto *collective = step.as<Collective>();
  StepReport report{step.notes,
                    phase,
                    gemm || collective ? kindOf(step) : "kernel",
                    step.name,
                    std::llround(cost.bytes),
                    std::llround(cost.flops)};
  report.calls = gemm ? gemm->calls() : 1;
  if (collective)
    report.sentBytes = bytesSent(plan, *collective);
  const std::shared_ptr<const GemmRoute> route = routeOf(plan, step, dims, rules);
  if (gemm)
    report.scaleMode = route ? route->method.mode
                             : methodsFor(plan.shapeOf(*gemm, dims), plan.target).front().mode;
  if (!route || route->plan.steps.size() == 1)
    return steps.push_back(std::move(report));

  for (const Step &inner : route->plan.steps) {
    if (inner.as<Gemm>()) {
      steps.push_back(report);
      steps.back().bytes = std::llround(costOf(route->plan, inner, {}).bytes);
    } else {
      add(route->plan, inner, {}, phase);
      steps.back().ops = step.notes.ops;
    }
    steps.back().calls = report.calls;
    steps.back().bytes *= report.calls;
  }
}

void StepLister::addAll(const Plan &plan, const Dims &dims, std::string_view phase) {
  for (const Step &step : plan.steps)
    add(plan, step, dims, phase.empty() ? step.phaseName() : phase);
}

std::string toString(const Plan &plan, const Dims &dims) {
  std::string text;
  BufferSet isDeclared(plan.buffers.size());
  for (const Step &step : plan.steps) {
    std::vector<std::string> writes, reads;
    auto list = [&](const std::vector<StepPart::Access> &accesses, std::vector<std::string> &to) {
      for (const StepPart::Access &access : accesses) {
        const BufferId id = access.buffer;
        if (plan.buffers[id].role == Role::Null)
          continue;
        for (const BufferId each : {plan.wholeOf(id), id}) {
          text += isDeclared[each] ? "" : declare(plan, each, dims);
          isDeclared[each] = true;
        }
        to.push_back(fmt::format(" %{}", id));
      }
    };
    for (const StepPart &part : step.parts()) {
      list(part.reads, reads);
      list(part.writes, writes);
    }
    text += fmt::format("  {}{} {}:{} <-{}\n", step.loop ? "for each chunk, " : "", kindOf(step),
                        step.name, fmt::join(writes, ","), fmt::join(reads, ","));
  }
  return text;
}

} // namespace f8c
