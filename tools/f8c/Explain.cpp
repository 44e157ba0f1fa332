#include "compiler/Explain.h"
#include "lib/Artifact.h"
#include "lib/Fail.h"
#include "lib/Shape.h"
#include "runtime/Footprint.h"
#include "tools/f8c/Commands.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace f8c::cli {
namespace {

using Json = nlohmann::ordered_json;

struct ModeWords {
  std::string_view key, meaning;
};

ModeWords wordsFor(ScaleMode mode) {
  constexpr std::array<ModeWords, 7> words = {
      {{"none", "none; the operands are wide"},
       {"scalar", "native, SCALAR_32F"},
       {"outer_vec", "native, OUTER_VEC_32F"},
       {"block128", "native, VEC128_32F or BLK128x128_32F"},
       {"mx", "native, VEC32_UE8M0"},
       {"scale_product", "not native; a pass over an f32 product applies them"},
       {"widen_operands", "not native; the operands are scaled and widened for a wide GEMM"}}};
  return words.at(static_cast<std::size_t>(mode));
}

void printJson(const Explanation &explanation) {
  Json steps = Json::array();
  for (const StepReport &step : explanation.steps) {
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
      steps.back()["scale_mode"] = wordsFor(step.scaleMode).key;
  }
  const runtime::Footprint memory = runtime::footprintOf(*explanation.target, explanation.dims);
  const Json all = {{"steps", steps}, {"saved_bytes", memory.saved}, {"peak_bytes", memory.peak}};
  fmt::print("{}\n", all.dump(2));
}

/// Such as "1.5 G".
std::string spellCount(double count) {
  std::string_view prefixes = " kMGTPE";
  while (count >= 1000 && prefixes.size() > 1) {
    count /= 1000;
    prefixes.remove_prefix(1);
  }
  return prefixes[0] == ' ' ? fmt::format("{}", count)
                            : fmt::format("{:.1f} {}", count, prefixes[0]);
}

void printSteps(const std::vector<StepReport> &steps) {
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
    if (step.scaleMode != ScaleMode::None)
      fmt::print("      scales: {}\n", wordsFor(step.scaleMode).meaning);
  }
}

struct Total {
  std::string label;
  double value;
  bool isBytes;

  std::string spell() const {
    return isBytes ? spellBytes(static_cast<std::size_t>(value)) : spellCount(value);
  }
};

std::vector<Total> totalsOf(const Explanation &explanation) {
  auto sum = [&](std::string_view kind, std::string_view phase, std::int64_t StepReport::*field) {
    double total = 0;
    for (const StepReport &step : explanation.steps)
      if (step.kind == kind && (phase.empty() || step.phase == phase))
        total += field ? static_cast<double>(step.*field) : 1;
    return total;
  };
  const runtime::Footprint memory = runtime::footprintOf(*explanation.target, explanation.dims);
  return {{"kernel launches", sum("kernel", "", nullptr), false},
          {"kernel bytes, forward", sum("kernel", "forward", &StepReport::bytes), true},
          {"kernel bytes, backward", sum("kernel", "backward", &StepReport::bytes), true},
          {"kernel FLOPs", sum("kernel", "", &StepReport::flops), false},
          {"GEMMs", sum("gemm", "", nullptr), false},
          {"GEMM bytes", sum("gemm", "", &StepReport::bytes), true},
          {"GEMM FLOPs", sum("gemm", "", &StepReport::flops), false},
          {"saved for backward", static_cast<double>(memory.saved), true},
          {"peak memory", static_cast<double>(memory.peak), true}};
}

void printTotals(const std::vector<Total> &fused, const std::vector<Total> &unfused) {
  fmt::print("\n{:24}  {:>10}  {:>10}  {:>6}\n", "in all", "fused", "unfused", "ratio");
  for (std::size_t i = 0; i < fused.size(); ++i)
    fmt::print("  {:22}  {:>10}  {:>10}  {:6.2f}\n", fused[i].label, fused[i].spell(),
               unfused[i].spell(), unfused[i].value > 0 ? fused[i].value / unfused[i].value : 1);
}

} // namespace

void ExplainCommand::run(const std::string &target) const {
  if (isArtifact(model))
    fail("'{}' is compiled, and no longer has its ops; explain the model that it came from", model);
  const ModelText text = ModelText::read(model);
  const Explanation asked = explain(text, target, options, tokens);
  if (json)
    return printJson(asked);

  CompileOptions opposite = options;
  opposite.fuse = !options.fuse;
  const Explanation other = explain(text, target, opposite, tokens);
  fmt::print("{}: one training step on {}{}\n", asked.function, asked.target->name,
             asked.dims.empty() ? "" : fmt::format(", with {} tokens", tokens));
  printSteps(asked.steps);
  printTotals(totalsOf(options.fuse ? asked : other), totalsOf(options.fuse ? other : asked));
}

} // namespace f8c::cli
