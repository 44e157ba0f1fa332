/// Times each kernel of a training step, in float8 and in bf16.

#include "compiler/driver/Baseline.h"
#include "lib/support/Fail.h"
#include "lib/support/Files.h"
#include "tools/f8c/bench/Autotune.h"
#include "tools/f8c/bench/Results.h"
#include "tools/f8c/bench/StockModels.h"
#include "tools/f8c/support/ModelFile.h"
#include "tools/f8c/support/TrainingStep.h"

#include <nlohmann/json.hpp>

#include <deque>
#include <regex>

namespace f8c::cli {
namespace {

using Span = runtime::Trace::Span;

constexpr std::array<std::string_view, 3> categories = {"0_gemm", "1_f8_overhead", "2_other"};

/// Classifies a span by its name. A kernel that casts or computes an amax counts as float8
/// overhead, whatever else is fused into it.
std::string_view categoryOf(const Span &span) {
  static const std::regex float8(
      "(^|_)(amax|amaxes|cast|recast|scales?|float8|blocks|finish)(_|$)");
  return categories[span.isGemm ? 0 : (std::regex_search(span.name, float8) ? 1 : 2)];
}

/// The sum of several spans.
struct Total {
  const Span *first = nullptr;
  int count = 0;
  Cost cost;
  Spread seconds{};
};

class Experiment {
public:
  Experiment(std::string name, const Device &device, const Module &module, TensorSource &source,
             const MemoryOptions &memory)
      : name(std::move(name)), context(device), step(context, module, source, memory),
        trace(backendOf(device)) {
    // Casts that guess their scale reach their steady state in the second training step.
    for (int i = 0; i < 2; ++i)
      trace.record([this] { step.run(); });
  }

  void sample() {
    steps.push_back(trace.record([this] { step.run(); }));
  }

  /// Returns the total, over one training step, of the spans for which `includes` is true.
  Total totalOf(const std::function<bool(const Span &)> &includes) const {
    Total total;
    std::vector<double> seconds(steps.size());
    for (std::size_t i = 0; i < steps.front().size(); ++i) {
      const Span &span = steps.front()[i];
      if (!includes(span))
        continue;
      total.first = total.first ? total.first : &span;
      ++total.count;
      total.cost += span.cost;
      for (std::size_t sample = 0; sample < steps.size(); ++sample)
        seconds[sample] += steps[sample][i].seconds;
    }
    total.seconds = Spread::of(seconds);
    return total;
  }

  /// Returns the total of each kernel, slowest first.
  std::vector<Total> kernels() const {
    std::map<std::string, Total> byName;
    for (const Span &span : steps.front())
      if (!byName.contains(span.name))
        byName[span.name] = totalOf([&](const Span &other) { return other.name == span.name; });
    std::vector<Total> totals;
    totals.reserve(byName.size());
    for (const auto &[kernel, total] : byName)
      totals.push_back(total);
    std::ranges::sort(totals, {}, [](const Total &total) { return -total.seconds.median; });
    return totals;
  }

  /// Returns a Chrome trace, with the sampled steps end to end.
  std::string toJson() const {
    nlohmann::json events = nlohmann::json::array();
    auto add = [&](const std::string &label, std::string_view category, double start,
                   double seconds) -> nlohmann::json & {
      return events.emplace_back(nlohmann::json{{"name", label},
                                                {"cat", category},
                                                {"ph", "X"},
                                                {"pid", 0},
                                                {"tid", 0},
                                                {"ts", start * 1e6},
                                                {"dur", seconds * 1e6}});
    };
    double start = 0;
    for (const std::vector<Span> &spans : steps) {
      const double seconds = spans.empty() ? 0 : spans.back().start + spans.back().seconds;
      add("step", "step", start, seconds);
      for (const Span &span : spans)
        add(span.name, categoryOf(span), start + span.start, span.seconds)["args"] = {
            {"phase", span.phase}, {"bytes", span.cost.bytes}, {"flops", span.cost.flops}};
      start += seconds;
    }
    return nlohmann::json{{"traceEvents", events}, {"displayTimeUnit", "ms"}}.dump() + "\n";
  }

  const std::string name;

private:
  Context context;
  TrainingStep step;
  runtime::Trace trace;
  std::vector<std::vector<Span>> steps;
};

bool isAny(const Span &) { return true; }

/// Prints an experiment's table of kernels, and returns the same rows as CSV.
std::string printKernels(const Experiment &experiment) {
  const std::vector<Total> kernels = experiment.kernels();
  const double whole = experiment.totalOf(isAny).seconds.median;
  std::size_t width = experiment.name.size();
  for (const Total &kernel : kernels)
    width = std::max(width, kernel.first->name.size());
  fmt::print("\n{:{}}  {:13}  {:>5}  {:>32}  {:>7}  {:>7}  {:>6}\n", experiment.name, width,
             "category", "calls", "time (ms)", "share", "GB/s", "TFLOPS");
  std::string csv;
  for (const auto &[span, count, cost, seconds] : kernels) {
    const double time = seconds.median, rate = time > 0 ? 1 / time : 0;
    fmt::print("{:{}}  {:13}  {:5}  {:>32}  {:5.1f} %  {:7.1f}{}\n", span->name, width,
               categoryOf(*span), count, seconds.times(1e3).toString(3), 100 * time / whole,
               cost.bytes * rate * 1e-9,
               span->isGemm ? fmt::format("  {:6.2f}", cost.flops * rate * 1e-12) : "");
    csv += fmt::format("{},{},{},{},{:.6g},{:.6g},{:.6g}\n", experiment.name, span->name,
                       categoryOf(*span), count, time, time / whole, cost.bytes * rate * 1e-9);
  }
  return csv;
}

void printCategories(const std::deque<Experiment> &experiments) {
  fmt::print("\n{:13}", "category");
  for (const Experiment &experiment : experiments)
    fmt::print("  {:>14}  {:>7}", experiment.name + " (ms)", "share");
  fmt::print("{}\n", experiments.size() == 2 ? "  speedup" : "");
  auto printRow = [&](std::string_view label, const std::function<bool(const Span &)> &includes) {
    fmt::print("{:13}", label);
    std::vector<double> times;
    for (const Experiment &experiment : experiments) {
      times.push_back(experiment.totalOf(includes).seconds.median);
      fmt::print("  {:14.3f}  {:5.1f} %", times.back() * 1e3,
                 100 * times.back() / experiment.totalOf(isAny).seconds.median);
    }
    const bool compares = times.size() == 2 && times[0] > 0 && times[1] > 0;
    fmt::print("{}\n", compares ? fmt::format("  {:7.2f}", times[1] / times[0]) : "");
  };
  for (const std::string_view category : categories)
    printRow(category, [&](const Span &span) { return categoryOf(span) == category; });
  printRow("total", isAny);
  fmt::print("A kernel that casts or measures is overhead, with all that is fused into it.\n");
}

} // namespace

void ProfileCommand::run(const Device &device) const {
  auto pathOf = [&](const std::string &name) { return fmt::format("{}_{}.json", prefix, name); };
  const StockModel chosen = model.empty() ? stockModels().at(modelType)
                                          : StockModel{ModelFile::read(model).source(), 1024};
  const std::int64_t size = tokens.value_or(chosen.tokens);
  std::vector<std::pair<std::string, Module>> modules;
  for (const std::string name : {"float8", "bfloat16"}) {
    if (types != "both" && types != name)
      continue;
    refuseToReplace(model, {bench.csv, pathOf(name)});
    refuseToReplace(bench.csv, {pathOf(name)});
    checkWritable({bench.csv, pathOf(name)});
    const ModelText text =
        name == "float8" ? chosen.text : compiler::bf16Baseline(chosen.text, options);
    modules.emplace_back(name, compileStep(device, text, options, size, memory, bench.autotune));
  }

  fmt::print("A training step of {} with {} tokens on {}: medians, with their quartiles\n",
             modules.front().second.name(), size, backendOf(device).name());
  if (!options.recipe.empty())
    fmt::print("Its recipe is {}\n", options.recipe);
  RandomSource source(modules.front().second, size);
  std::deque<Experiment> experiments;
  std::vector<std::function<void()>> turns;
  for (const auto &[name, module] : modules)
    if (hasRoom(device, source.bytesFor(module, memory), name)) {
      const Progress progress("warming up " + name);
      turns.emplace_back(std::bind_front(
          &Experiment::sample, &experiments.emplace_back(name, device, module, source, memory)));
    }
  if (experiments.empty())
    return;
  std::optional<Progress> progress("timing");
  alternate(turns, bench.samples);
  progress.reset();

  std::string csv = "experiment,kernel,category,calls,time_s,share,gb_per_s\n";
  for (const Experiment &experiment : experiments)
    csv += printKernels(experiment);
  printCategories(experiments);
  fmt::print("\n");
  for (const Experiment &experiment : experiments) {
    writeFile(pathOf(experiment.name), {experiment.toJson()});
    fmt::print("The trace of {} is in {}\n", experiment.name, pathOf(experiment.name));
  }
  if (!bench.csv.empty())
    writeFile(bench.csv, {csv});
}

} // namespace f8c::cli
