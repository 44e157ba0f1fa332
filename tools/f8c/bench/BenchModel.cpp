/// Times a model's training step, beside the same step unfused, in bf16, and as its bare GEMMs.

#include "f8c/f8c.h"
#include "lib/Fail.h"
#include "lib/Files.h"
#include "lib/Formats.h"
#include "lib/Internal.h"
#include "tools/f8c/Step.h"
#include "tools/f8c/bench/Autotune.h"
#include "tools/f8c/bench/RandomGemm.h"
#include "tools/f8c/bench/Results.h"

#include <deque>
#include <set>

namespace f8c::cli {
namespace {

struct CapturedStep {
  CapturedStep(const Device &device, const Module &module, TensorSource &source,
               const MemoryOptions &memory)
      : context(device), step(context, module, source, memory) {}

  Context context;
  Step step;
  Graph graph{context, [this](Stream stream) { step.run(stream); }};
};

/// The library's calls in a step that recomputes nothing. Those of one shape share their operands.
class BareGemms {
public:
  BareGemms(const Module &module, std::int64_t tokens) {
    const format::PlanT &plan = *artifactOf(module).targets.front()->plan;
    for (const auto &step : plan.steps)
      if (step->work.AsGemm())
        shapes.push_back(gemmShapeOf(plan, *step, dimsForTokens(plan, tokens)));
  }

  bool isEmpty() const { return shapes.empty(); }
  bool hasFloat8() const { return std::ranges::any_of(shapes, isFloat8, &GemmShape::lhs); }
  double bytesOn(const Device &device) const {
    double bytes = 0;
    for (const GemmShape &shape : std::set(shapes.begin(), shapes.end()))
      bytes += RandomGemm::bytesFor(device, shape);
    return bytes;
  }
  void run(const Device &device) {
    for (const GemmShape &shape : shapes)
      gemms.try_emplace(shape, device, shape).first->second.runBare();
  }

private:
  std::vector<GemmShape> shapes;
  std::map<GemmShape, RandomGemm> gemms;
};

void printVerdict(const Device &device, const std::map<std::string_view, Timer> &timers,
                  bool hasFloat8) {
  const auto fused = timers.find("fused"), bf16 = timers.find("bf16");
  if (fused == timers.end())
    return;
  if (const auto bare = timers.find("gemms_only"); bare != timers.end())
    fmt::print("The step takes {} times as long as its bare GEMMs.\n",
               fused->second.over(bare->second).toString(2));
  if (device.id().kind == DeviceKind::Cuda)
    fmt::print("The host takes {} microseconds to launch it.\n",
               fused->second.hostSeconds().times(1e6).toString(1));
  if (!hasFloat8)
    return fmt::print("It has no float8 GEMM to compare with bf16.\n");
  if (bf16 == timers.end())
    return;
  const Spread speedup = bf16->second.over(fused->second);
  if (speedup.low > 1)
    fmt::print("Float8 pays here: it is {:.2f} times as fast as bf16.\n", speedup.median);
  else
    fmt::print("Float8 does not pay here: it is {} bf16.\n",
               speedup.high < 1 ? "slower than" : "within the noise of");
}

} // namespace

void BenchModelCommand::run(const Device &device) const {
  refuseToReplace(model, {bench.csv, bench.plot});
  const ModelText text = ModelText::read(model);
  const Module plain = compile(text, {device.target()}, options);
  constexpr std::string_view layout = "{:10}  {:>34}  {}";
  Results results(bench, {fmt::format("A training step of {} with {} tokens on {}", plain.name(),
                                      tokens, backendOf(device).name()),
                          fmt::format(layout, "variant", "time (ms)", "time over bf16's"),
                          "variant,time_s", "time, over that of bf16"});

  // They are made in the order of their worth, in case not all fit.
  const std::vector<std::pair<std::string_view, CompileOptions>> variants = {
      {"fused", options},
      {"bf16", {.function = options.function, .recipe = "none"}},
      {"unfused", {.function = options.function, .recipe = options.recipe, .fuse = false}}};
  std::vector<Module> modules;
  modules.reserve(variants.size());
  for (const auto &[name, own] : variants)
    modules.push_back(compileStep(device, text, own, tokens, memory, bench.autotune));
  RandomSource source(plain, tokens);
  std::deque<CapturedStep> steps;
  BareGemms gemms(modules.front(), tokens);
  std::map<std::string_view, Timer> timers;
  for (std::size_t i = 0; i < variants.size(); ++i)
    if (const std::string_view name = variants[i].first;
        hasRoom(device, source.bytesFor(modules[i], memory), name)) {
      const Progress progress(fmt::format("warming up {}", name));
      Graph &graph = steps.emplace_back(device, modules[i], source, memory).graph;
      timers.try_emplace(name, device, [&graph] { graph.run(); });
    }
  if (!gemms.isEmpty() && hasRoom(device, gemms.bytesOn(device), "gemms_only"))
    timers.try_emplace("gemms_only", device, [&] { gemms.run(device); });

  std::vector<std::string_view> names;
  std::vector<Timer *> turns;
  for (const std::string_view name : {"fused", "unfused", "bf16", "gemms_only"})
    if (timers.contains(name))
      turns.push_back(&timers.at(names.emplace_back(name)));
  std::optional<Progress> progress("timing");
  alternate(turns, bench.samples);
  progress.reset();

  for (const std::string_view name : names) {
    const Timer &timer = timers.at(name);
    const std::string row = fmt::format("{},{:.6g}", name, timer.seconds().median);
    const std::optional<Spread> ratio =
        timers.contains("bf16") ? std::optional(timer.over(timers.at("bf16"))) : std::nullopt;
    results.add(fmt::format(layout, name, timer.seconds().times(1e3).toString(3),
                            ratio ? ratio->toString(2) : ""),
                row, {std::string(name), ratio.value_or(Spread())});
  }
  results.finish();
  printVerdict(device, timers, gemms.hasFloat8());
}

} // namespace f8c::cli
