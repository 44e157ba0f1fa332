/// Times the training step of a model under each checkpoint policy, under a range of memory
/// budgets, and in bf16, with the runs interleaved. Also times the search for the schedules.

#include "compiler/driver/Baseline.h"
#include "compiler/driver/Explain.h"
#include "f8c/f8c.h"
#include "lib/support/Files.h"
#include "lib/support/Internal.h"
#include "lib/support/Shape.h"
#include "runtime/report/DryRun.h"
#include "tools/f8c/bench/Timer.h"
#include "tools/f8c/support/TrainingStep.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <deque>

namespace f8c::cli {
namespace {

struct Options {
  std::string model, target, csv;
  std::int64_t tokens = 2048;
  int samples = 15, budgets = 8;
};

struct Trial {
  Trial(std::string name, const Device &device, const Module &module, TensorSource &source,
        const MemoryOptions &memory)
      : name(std::move(name)), context(device), step(context, module, source, memory),
        timer(device, [this] { step.run(); }) {}

  std::string name;
  Context context;
  TrainingStep step;
  Timer timer;
  /// To the step that recomputes nothing, in the same round.
  std::vector<double> ratios;
};

void timeSearch(const Plan &plan, const Options &options) {
  const Dims dims = plan.dimsForTokens(options.tokens);
  std::vector<double> seconds;
  std::size_t points = 0;
  for (int i = 0; i < options.samples; ++i) {
    const auto start = std::chrono::steady_clock::now();
    points = runtime::DryRun(plan, dims).frontier().size();
    seconds.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(seconds);
  fmt::print(
      "Finding {} schedules for {} steps on {}: {:.1f} ms, and at worst {:.1f} ms, in {} samples\n",
      points, plan.steps.size(), plan.target.name(), seconds[seconds.size() / 2] * 1e3,
      seconds.back() * 1e3, options.samples);
}

void timeSteps(const Options &options) {
  const Device device = Device::best();
  const Module module = compile(options.model, device);
  const Plan &plan = artifactOf(module).targets.front().plan;
  timeSearch(plan, options);
  const runtime::DryRun dryRun(plan, plan.dimsForTokens(options.tokens));
  const std::size_t most = dryRun.frontier().front().bytes, least = dryRun.frontier().back().bytes;

  RandomSource source(module, options.tokens);
  std::deque<Trial> trials;
  for (const auto &[name, policy] : {std::pair{"none", Checkpoint::None},
                                     {"selective", Checkpoint::Selective},
                                     {"amax", Checkpoint::Amax},
                                     {"full", Checkpoint::Full}})
    trials.emplace_back(name, device, module, source, MemoryOptions{policy});
  for (int i = 1; i <= options.budgets; ++i)
    trials.emplace_back("budget", device, module, source,
                        MemoryOptions{.budget = most - ((most - least) * i / options.budgets)});
  const Module bf16 = compile(compiler::bf16Baseline(ModelText::read(options.model), {}), device);
  trials.emplace_back("bf16", device, bf16, source, MemoryOptions{});
  for (int i = 0; i < options.samples; ++i)
    for (Trial &trial : trials) {
      const double base = trials.front().timer.sample();
      trial.ratios.push_back(trial.timer.sample() / base);
    }

  fmt::print("{} with {} tokens on {}: {:.1f} ms with no recomputation\n", module.name(),
             options.tokens, device.description(), trials.front().timer.seconds().median * 1e3);
  fmt::print("{:9}  {:>10}  {:>10}  {:>12}\n", "schedule", "peak", "time ratio", "quartiles");
  std::string table = "schedule,peak_bytes,ratio,lower_quartile,upper_quartile,time_s\n";
  for (Trial &trial : trials) {
    std::ranges::sort(trial.ratios);
    auto quartile = [&](std::size_t index) {
      return trial.ratios[trial.ratios.size() * index / 4];
    };
    const std::size_t peak = trial.context.memoryUse().peakBytes;
    fmt::print("{:9}  {:>10}  {:10.3f}  {:.2f} to {:.2f}\n", trial.name, spellBytes(peak),
               quartile(2), quartile(1), quartile(3));
    table += fmt::format("{},{},{:.4f},{:.4f},{:.4f},{:.6g}\n", trial.name, peak, quartile(2),
                         quartile(1), quartile(3), trial.timer.seconds().median);
  }
  if (!options.csv.empty())
    writeFile(options.csv, {table});
}

} // namespace
} // namespace f8c::cli

int main(int argc, char **argv) try {
  using namespace f8c;
  cli::Options options;
  CLI::App app("Time a training step against its memory");
  app.add_option("model", options.model)->required();
  app.add_option("--tokens", options.tokens)->check(CLI::PositiveNumber);
  app.add_option("--samples", options.samples)->check(CLI::PositiveNumber);
  app.add_option("--budgets", options.budgets, "How many to time")->check(CLI::PositiveNumber);
  app.add_option("--search-only", options.target, "Time only the search, for this target");
  app.add_option("--out-filename", options.csv, "Write the ratios as CSV");
  CLI11_PARSE(app, argc, argv);
  if (options.target.empty())
    cli::timeSteps(options);
  else
    cli::timeSearch(
        compiler::explain(ModelText::read(options.model), options.target, {}, options.tokens).plan,
        options);
} catch (const std::exception &error) {
  std::fprintf(stderr, "time-vs-memory: %s\n", error.what());
  return 1;
}
