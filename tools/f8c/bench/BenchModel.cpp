/// Times a model's training step, beside the same step unfused, in bf16, and as its bare GEMMs.
/// Also times the part of the step that lies outside its GEMMs, which is all that fusion changes.

#include "compiler/driver/Baseline.h"
#include "f8c/f8c.h"
#include "lib/numerics/Formats.h"
#include "lib/support/Fail.h"
#include "lib/support/Files.h"
#include "lib/support/Internal.h"
#include "runtime/report/DryRun.h"
#include "tools/f8c/bench/Autotune.h"
#include "tools/f8c/bench/RandomGemm.h"
#include "tools/f8c/bench/Results.h"
#include "tools/f8c/bench/StockModels.h"
#include "tools/f8c/support/ModelFile.h"
#include "tools/f8c/support/TrainingStep.h"

#include <nlohmann/json.hpp>

#include <deque>
#include <set>

namespace f8c::cli {
namespace {

struct CapturedStep {
  CapturedStep(const Device &device, const Module &module, TensorSource &source,
               const MemoryOptions &memory)
      : context(device), step(context, module, source, memory) {}

  Context context;
  TrainingStep step;
  Graph graph{context, [this](Stream stream) { step.run(stream); }};
};

/// A step whose kernels are timed one by one, as `f8c profile` times them. The difference between
/// a step and its bare GEMMs would carry the noise of both, which can exceed the figure itself.
class TracedStep {
public:
  TracedStep(const Device &device, const Module &module, TensorSource &source,
             const MemoryOptions &memory)
      : context(device), step(context, module, source, memory), trace(backendOf(device)) {
    // Casts that guess their scale reach their steady state in the second training step.
    for (int i = 0; i < 2; ++i)
      sample();
    outsideGemms.clear();
  }

  void sample() {
    double &seconds = outsideGemms.emplace_back(0);
    for (const runtime::Trace::Span &span : trace.record([this] { step.run(); }))
      seconds += span.isGemm ? 0 : span.seconds;
  }

  /// The seconds spent outside GEMMs, for each sample.
  std::vector<double> outsideGemms;

private:
  Context context;
  TrainingStep step;
  runtime::Trace trace;
};

/// Returns the GEMMs of a training step in order, including any that backward recomputes. Each
/// expert has an even share of the rows.
std::vector<GemmShape> gemmsOf(const Module &module, const BenchModelCommand &command) {
  const Plan &plan = artifactOf(module).targets.front().plan;
  const Dims dims = plan.dimsForTokens(command.tokens);
  runtime::DryRun dryRun(plan, dims, command.memory.checkpoint);
  const auto schedule = dryRun.scheduleAt(dryRun.choose(command.memory.budget));
  std::vector<GemmShape> shapes;
  for (const runtime::Pass *pass : {&schedule->forward, &schedule->backward})
    for (const runtime::ScheduledStep &scheduled : pass->steps)
      if (const Step &step = plan.steps[scheduled.step]; const auto *gemm = step.as<Gemm>())
        for (const auto &[own, count] : runsOf(plan, step, dims))
          shapes.insert(shapes.end(), count * gemm->calls(), plan.shapeOf(*gemm, own));
  return shapes;
}

/// The GEMM library's calls in a training step. Calls with the same shape share their operands.
class BareGemms {
public:
  explicit BareGemms(std::vector<GemmShape> shapes) : shapes(std::move(shapes)) {}

  bool isEmpty() const { return shapes.empty(); }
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

/// One run of the command, whose rows go to the table, the CSV, the plot and the JSON alike.
class ModelBenchmark {
public:
  ModelBenchmark(const BenchModelCommand &command, const Device &device, const ModelText &text)
      : command(command), device(device), plain(compile(text, device, command.options)),
        results(command.bench, {fmt::format("A training step of {} with {} tokens on {}",
                                            plain.name(), command.tokens, backendOf(device).name()),
                                fmt::format(layout, "variant", "time (ms)", "time over bf16's"),
                                "variant,time_s", "time, over that of bf16"}),
        source(plain, command.tokens) {
    CompileOptions unfused = command.options;
    unfused.fuse = false;
    addVariant("fused", text, command.options);
    addVariant("bf16", compiler::bf16Baseline(text, command.options), command.options);
    addVariant("unfused", text, unfused);
  }

  void run() {
    timeSteps();
    const std::optional<Spread> gain = timeOutsideGemms();
    results.finish();
    if (!command.json.empty())
      writeFile(command.json, {json.dump(2), "\n"});
    if (gain)
      fmt::print("Outside the GEMMs, the unfused step takes {} times as long as the fused one.\n",
                 gain->toString(2));
    printVerdict(device, timers,
                 std::ranges::any_of(gemmsOf(plain, command), isFloat8, &GemmShape::lhs));
  }

private:
  static constexpr std::string_view layout = "{:21}  {:>34}  {}";

  void addVariant(std::string_view name, const ModelText &text, const CompileOptions &options) {
    modules.emplace(name, compileStep(device, text, options, command.tokens, command.memory,
                                      command.bench.autotune));
  }

  /// Times each variant. The steps are destroyed on return, so the timers can then only be read.
  void timeSteps() {
    std::deque<CapturedStep> steps;
    // The most important variants are allocated first, in case not all fit in memory.
    for (const std::string_view name : {"fused", "bf16", "unfused"})
      if (hasRoom(device, source.bytesFor(modules.at(name), command.memory), name)) {
        const Progress progress(fmt::format("warming up {}", name));
        Graph &graph = steps.emplace_back(device, modules.at(name), source, command.memory).graph;
        timers.try_emplace(name, device, [&graph] { graph.run(); });
      }
    BareGemms gemms(gemmsOf(modules.at("fused"), command));
    if (!gemms.isEmpty() && hasRoom(device, gemms.bytesOn(device), "gemms_only"))
      timers.try_emplace("gemms_only", device, [&] { gemms.run(device); });

    std::vector<std::string_view> names;
    std::vector<Timer *> turns;
    for (const std::string_view name : {"fused", "unfused", "bf16", "gemms_only"})
      if (timers.contains(name))
        turns.push_back(&timers.at(names.emplace_back(name)));
    std::optional<Progress> progress("timing");
    alternate(turns, command.bench.samples);
    progress.reset();

    for (const std::string_view name : names) {
      const Timer &timer = timers.at(name);
      nlohmann::ordered_json &row = addRow(
          std::string(name), timer.seconds(),
          timers.contains("bf16") ? std::optional(timer.over(timers.at("bf16"))) : std::nullopt);
      row["gemms"] = nlohmann::ordered_json::array();
      for (const GemmShape &gemm :
           gemmsOf(modules.at(modules.contains(name) ? name : "fused"), command))
        row["gemms"].push_back({{"lhs", nameOf(gemm.lhs)},
                                {"rhs", nameOf(gemm.rhs)},
                                {"result", nameOf(gemm.result)}});
    }
  }

  /// Returns the unfused step's time over the fused one's, if both fit and run any kernel.
  std::optional<Spread> timeOutsideGemms() {
    std::optional<Progress> progress("timing each kernel");
    std::map<std::string_view, TracedStep> steps;
    std::vector<std::function<void()>> turns;
    for (const std::string_view name : {"fused", "unfused"})
      if (timers.contains(name))
        turns.emplace_back(std::bind_front(
            &TracedStep::sample,
            &steps.try_emplace(name, device, modules.at(name), source, command.memory)
                 .first->second));
    alternate(turns, command.bench.samples);
    progress.reset();

    for (const auto &[name, step] : steps) {
      const Spread seconds = Spread::of(step.outsideGemms);
      addRow(fmt::format("{}_outside_gemms", name), seconds,
             timers.contains("bf16")
                 ? std::optional(seconds.times(1 / timers.at("bf16").seconds().median))
                 : std::nullopt);
    }
    if (steps.size() < 2 || std::ranges::count(steps.at("fused").outsideGemms, 0) > 0)
      return std::nullopt;
    std::vector<double> ratios = steps.at("unfused").outsideGemms;
    std::ranges::transform(ratios, steps.at("fused").outsideGemms, ratios.begin(), std::divides());
    return Spread::of(ratios);
  }

  nlohmann::ordered_json &addRow(const std::string &name, const Spread &seconds,
                                 const std::optional<Spread> &overBf16) {
    results.add(fmt::format(layout, name, seconds.times(1e3).toString(3),
                            overBf16 ? overBf16->toString(2) : ""),
                fmt::format("{},{:.6g}", name, seconds.median),
                {name, overBf16.value_or(Spread())});
    return json[name] = {{"time_s", seconds.median}, {"quartiles_s", {seconds.low, seconds.high}}};
  }

  const BenchModelCommand &command;
  const Device &device;
  /// The fused step, untuned.
  const Module plain;
  Results results;
  RandomSource source;
  std::map<std::string_view, Module> modules;
  std::map<std::string_view, Timer> timers;
  nlohmann::ordered_json json = nlohmann::ordered_json::object();
};

} // namespace

void BenchModelCommand::run(const Device &device) const {
  refuseToReplace(model, {bench.csv, bench.plot, json});
  refuseToReplace(json, {bench.csv, bench.plot});
  checkWritable({json});
  ModelBenchmark(*this, device,
                 model.empty() ? stockModels().at(modelType).text : ModelFile::read(model).source())
      .run();
}

} // namespace f8c::cli
