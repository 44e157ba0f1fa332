#include "compiler/driver/Explain.h"
#include "compiler/driver/Baseline.h"
#include "lib/support/Shape.h"
#include "runtime/report/StepAnalysis.h"
#include "tools/f8c/support/Commands.h"
#include "tools/f8c/support/ModelFile.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

namespace f8c::cli {
namespace {

using namespace runtime;
using Json = nlohmann::ordered_json;

std::string_view describe(ScaleMode mode) {
  constexpr std::array words = {"none; the operands are wide",
                                "native, SCALAR_32F",
                                "native, OUTER_VEC_32F",
                                "native, VEC128_32F or BLK128x128_32F",
                                "native, VEC32_UE8M0",
                                "not native; a pass over an f32 product applies them",
                                "not native; the operands are scaled and widened for a wide GEMM"};
  return words.at(static_cast<std::size_t>(mode));
}

Json toJson(const std::vector<ValueReport> &values) {
  Json list = Json::array();
  for (const ValueReport &value : values)
    list.push_back({{"name", value.name}, {"bytes", value.bytes}});
  return list;
}

Json toJson(const StepAnalysis &analysis) {
  Json steps = Json::array(), frontier = Json::array();
  for (const StepReport &step : analysis.steps) {
    Json ops = Json::array();
    for (const SourceOp &op : step.ops)
      ops.push_back({{"name", op.name}, {"line", op.line}});
    steps.push_back({{"phase", step.phase},
                     {"kind", step.kind},
                     {"name", step.name},
                     {"bytes", step.bytes},
                     {"flops", step.flops},
                     {"ops", ops},
                     {"ends", step.ends}});
    if (step.kind == "gemm")
      steps.back()["scale_mode"] = nameOf(step.scaleMode);
    if (step.calls > 1)
      steps.back()["calls"] = step.calls;
    if (const auto rows = step.chunkRows)
      steps.back()["chunk_rows"] = *rows;
    if (step.kind == "collective")
      steps.back()["sent_bytes"] = step.sentBytes;
    if (!step.whyWide.empty())
      steps.back()["why_wide"] = step.whyWide;
  }
  for (const PointReport &point : analysis.frontier)
    frontier.push_back({{"peak_bytes", point.peakBytes},
                        {"saved_bytes", point.savedBytes},
                        {"repeated_gemms", point.repeatedGemms},
                        {"added_flops", point.addedFlops},
                        {"added_work", point.addedWork}});
  const PointReport &chosen = analysis.frontier[analysis.chosen];
  return {{"steps", steps},
          {"saved_bytes", chosen.savedBytes},
          {"peak_bytes", chosen.peakBytes},
          {"kept", toJson(analysis.saved)},
          {"redone", toJson(analysis.recomputed)},
          {"curve", frontier}};
}

/// Formats a count, such as "1.5 G".
std::string spellCount(double count) {
  std::string_view prefixes = " kMGTPE";
  while (count >= 1000 && prefixes.size() > 1) {
    count /= 1000;
    prefixes.remove_prefix(1);
  }
  return prefixes[0] == ' ' ? fmt::format("{}", count)
                            : fmt::format("{:.1f} {}", count, prefixes[0]);
}

void printSteps(std::vector<StepReport> steps) {
  for (StepReport &step : steps)
    if (step.phase == "recompute") {
      step.phase = "backward";
      step.name = "redo " + step.name;
      step.ends.clear();
    }
  std::size_t width = std::string_view("backward").size();
  for (const StepReport &step : steps)
    width = std::max(width, step.name.size());
  std::string_view phase;
  for (const StepReport &step : steps) {
    if (std::exchange(phase, step.phase) != step.phase)
      fmt::print("\n{:{}}    {:>10}  {:>8}  source ops, by line\n", phase, width, "bytes", "FLOPs");
    std::vector<std::string> ops;
    ops.reserve(step.ops.size());
    for (const SourceOp &op : step.ops)
      ops.push_back(fmt::format("  {}:{}", op.name.substr(op.name.find('.') + 1), op.line));
    fmt::print("  {:{}}  {:>10}  {:>8}{}\n", step.name, width, spellBytes(step.bytes),
               spellCount(static_cast<double>(step.flops)), fmt::join(ops, ""));
    if (!step.ends.empty())
      fmt::print("      ends: {}\n", fmt::join(step.ends, "; "));
    if (const auto rows = step.chunkRows)
      fmt::print("      in a loop: {} x {} tokens\n", step.calls, *rows);
    else if (step.calls > 1)
      fmt::print("      once for each of {} experts that has rows\n", step.calls);
    if (step.scaleMode != ScaleMode::None)
      fmt::print("      scales: {}\n", describe(step.scaleMode));
    if (step.kind == "collective")
      fmt::print("      each rank sends {}\n", spellBytes(step.sentBytes));
    if (!step.whyWide.empty())
      fmt::print("      not in float8: {}\n", step.whyWide);
  }
}

void printValues(std::string_view title, const std::vector<ValueReport> &values) {
  if (values.empty())
    return;
  fmt::print("\n{}\n", title);
  std::size_t count = 0, bytes = 0;
  for (const ValueReport &value : values)
    if (value.isSummary) {
      ++count;
      bytes += value.bytes;
    } else {
      fmt::print("  {:>10}  {}\n", spellBytes(value.bytes), value.name);
    }
  if (count > 0)
    fmt::print("  {:>10}  amaxes, scales and sums: {}\n", spellBytes(bytes), count);
}

/// Prints the ends of the frontier, the chosen point, and enough other points to show its shape.
void printFrontier(const StepAnalysis &analysis) {
  constexpr std::size_t intervals = 12;
  const std::vector<PointReport> &frontier = analysis.frontier;
  const std::size_t interval = (frontier.front().peakBytes - frontier.back().peakBytes) / intervals;
  fmt::print("\nmemory against added work\n  {:>10}  {:>10}  {:>14}  {:>11}  {:>21}\n", "peak",
             "saved", "repeated GEMMs", "added FLOPs", "added time (modelled)");
  std::size_t next = SIZE_MAX;
  for (std::size_t i = 0; i < frontier.size(); ++i) {
    const PointReport &point = frontier[i];
    if (point.peakBytes > next && i != analysis.chosen && i + 1 != frontier.size())
      continue;
    next = point.peakBytes - std::min(interval, point.peakBytes);
    fmt::print("  {:>10}  {:>10}  {:14}  {:9.2f} %  {:19.2f} %{}\n", spellBytes(point.peakBytes),
               spellBytes(point.savedBytes), point.repeatedGemms, point.addedFlops * 100,
               point.addedWork * 100, i == analysis.chosen ? "  as above" : "");
  }
}

struct Total {
  /// The row's name in the table, and in JSON.
  std::string label, key;
  double value;
  bool isBytes;

  std::string spell() const {
    return isBytes ? spellBytes(static_cast<std::size_t>(value)) : spellCount(value);
  }
};

std::vector<Total> totalsOf(const StepAnalysis &analysis) {
  auto sum = [&](std::string_view kind, std::string_view phase, std::int64_t StepReport::*field) {
    double total = 0;
    for (const StepReport &step : analysis.steps)
      if (step.kind == kind && (phase.empty() || step.phase == phase))
        total += static_cast<double>(step.*field);
    return total;
  };
  const PointReport &memory = analysis.frontier[analysis.chosen];
  return {{"kernel launches", "kernel_launches", sum("kernel", "", &StepReport::calls), false},
          {"kernel bytes, forward", "forward_kernel_bytes",
           sum("kernel", "forward", &StepReport::bytes), true},
          {"kernel bytes, recompute", "recompute_kernel_bytes",
           sum("kernel", "recompute", &StepReport::bytes), true},
          {"kernel bytes, backward", "backward_kernel_bytes",
           sum("kernel", "backward", &StepReport::bytes), true},
          {"kernel FLOPs", "kernel_flops", sum("kernel", "", &StepReport::flops), false},
          {"GEMMs", "gemms", sum("gemm", "", &StepReport::calls), false},
          {"GEMM bytes", "gemm_bytes", sum("gemm", "", &StepReport::bytes), true},
          {"GEMM FLOPs", "gemm_flops", sum("gemm", "", &StepReport::flops), false},
          {"saved for backward", "saved_bytes", static_cast<double>(memory.savedBytes), true},
          {"peak memory", "peak_bytes", static_cast<double>(memory.peakBytes), true}};
}

Json toJson(const std::vector<Total> &totals) {
  Json object = Json::object();
  // A sum of FLOPs can pass 2^63.
  for (const Total &total : totals)
    object[total.key] = total.value < 0x1p63 ? Json(std::llround(total.value)) : Json(total.value);
  return object;
}

void printTotals(std::string_view title, std::array<std::string_view, 2> columns,
                 std::span<const Total> left, std::span<const Total> right) {
  fmt::print("\n{:25}  {:>10}  {:>10}  {:>6}\n", title, columns[0], columns[1], "ratio");
  // Equal zeros have a ratio of 1, and anything else over zero is infinite.
  for (std::size_t i = 0; i < left.size(); ++i)
    fmt::print("  {:23}  {:>10}  {:>10}  {:>6.2f}\n", left[i].label, left[i].spell(),
               right[i].spell(),
               left[i].value == right[i].value ? 1 : left[i].value / right[i].value);
}

std::vector<Total> trafficOf(const StepAnalysis &analysis) {
  std::vector<Total> totals;
  for (const char *kind : {"all_gather", "reduce_scatter", "all_reduce"}) {
    totals.push_back({fmt::format("sent in {}", kind), kind, 0, true});
    for (const StepReport &step : analysis.steps)
      totals.back().value += step.name.starts_with(kind) ? static_cast<double>(step.sentBytes) : 0;
  }
  totals.push_back({"peak memory", "peak_bytes",
                    static_cast<double>(analysis.frontier[analysis.chosen].peakBytes), true});
  return totals;
}

} // namespace

void ExplainCommand::run(const std::string &target) const {
  const ModelText text = ModelFile::read(model).source();
  const compiler::Explanation asked = compiler::explain(text, target, options, tokens);
  AnalysisOptions asking{.memory = memory, .ranks = ranks, .sharding = sharding};
  const StepAnalysis analysis(asked.plan, asked.dims, asking);
  if (printsPlans)
    return fmt::print("{}", analysis.plans);
  asking.asCloseAsPossible = true;

  auto analysisOf = [&](const ModelText &variant, const CompileOptions &own) {
    const compiler::Explanation other = compiler::explain(variant, target, own, tokens);
    return StepAnalysis(other.plan, other.dims, asking);
  };
  CompileOptions opposite = options;
  opposite.fuse = !options.fuse;
  const StepAnalysis other = analysisOf(text, opposite);
  const std::vector<Total> fused = totalsOf(options.fuse ? analysis : other),
                           unfused = totalsOf(options.fuse ? other : analysis);
  if (json) {
    Json all = toJson(analysis);
    all["totals"] = {{"fused", toJson(fused)}, {"unfused", toJson(unfused)}};
    return fmt::print("{}\n", all.dump(2, ' ', false, Json::error_handler_t::replace));
  }

  fmt::print("{}: one training step on {}{}{}\n", asked.function,
             ranks ? fmt::format("each of {} ranks of ", *ranks) : "", asked.target,
             asked.dims.empty() ? "" : fmt::format(", with {} tokens", tokens));
  printSteps(analysis.steps);
  printValues("kept for backward", analysis.saved);
  printValues("redone in backward", analysis.recomputed);
  printFrontier(analysis);
  printTotals("in all", {"fused", "unfused"}, fused, unfused);
  if (ranks)
    printTotals("on each rank", {"as above", "no float8"}, trafficOf(analysis),
                trafficOf(analysisOf(compiler::withoutFloat8(text, options), options)));
}

} // namespace f8c::cli
