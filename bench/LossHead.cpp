/// Times the training step of a chunked float8 loss beside these baselines:
///
///   whole   The same loss in one chunk, which materializes all logits
///   bf16    The chunked loss without float8
///   linear  A linear layer that only computes the logits and takes their gradient

#include "f8c/f8c.h"
#include "lib/support/Files.h"
#include "tools/f8c/bench/Timer.h"
#include "tools/f8c/support/TrainingStep.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <deque>

namespace {

using namespace f8c;

struct Settings {
  std::int64_t tokens = 8192, width = 4096, vocabulary = 128'256;
  std::string recipe = "tensorwise", csv;
  std::vector<std::string> baselines = {"whole"};
  std::optional<int> samples;
};

ModelText headText(const Settings &settings, const std::string &variant) {
  ModelBuilder model("head");
  const ModelValue x = model.argument("x", DType::BF16, {Shape::dynamic, settings.width});
  const ModelValue w = model.parameter("w", DType::BF16, {settings.vocabulary, settings.width});
  if (variant == "linear") {
    model.result("logits", model.linear(x, w, {.recipe = settings.recipe}));
  } else {
    const ModelValue labels = model.argument("labels", DType::I64, {Shape::dynamic});
    const LossOptions options{.recipe = variant == "bf16" ? "none" : settings.recipe,
                              .chunk = variant == "whole" ? 1 << 30 : 0};
    model.result("loss", model.linearCrossEntropy(x, w, labels, options));
  }
  return model.text();
}

struct Variant {
  Variant(const Device &device, const Module &module, std::int64_t tokens)
      : context(device), source(module, tokens), step(context, module, source),
        timer(device, [this] { step.run(); }) {}

  Context context;
  cli::RandomSource source;
  cli::TrainingStep step;
  cli::Timer timer;
};

void compare(const Settings &settings) {
  const Device device = Device::best();
  std::vector<std::string> names = settings.baselines;
  names.insert(names.begin(), "chunks");
  std::deque<Variant> variants;
  std::vector<cli::Timer *> timers;
  timers.reserve(names.size());
  for (const std::string &name : names)
    timers.push_back(
        &variants.emplace_back(device, compile(headText(settings, name), device), settings.tokens)
             .timer);
  cli::alternate(timers, settings.samples);

  fmt::print("{:8}  {:>10}  {:>9}  the step with chunks, over this\n", "variant", "step, ms",
             "f8c's MiB");
  std::string table = "variant,time_s,bytes,ratio,lower_quartile,upper_quartile\n";
  for (std::size_t i = 0; i < names.size(); ++i) {
    const double seconds = timers[i]->seconds().median;
    const std::size_t bytes = variants[i].context.memoryUse().bytes;
    const cli::Spread ratio = timers[0]->over(*timers[i]);
    fmt::print("{:8}  {:10.2f}  {:9}  {}\n", names[i], seconds * 1000, bytes >> 20,
               ratio.toString(3));
    table += fmt::format("{},{:.6g},{},{:.4f},{:.4f},{:.4f}\n", names[i], seconds, bytes,
                         ratio.median, ratio.low, ratio.high);
  }
  if (!settings.csv.empty())
    writeFile(settings.csv, {table});
}

} // namespace

int main(int argc, char **argv) try {
  Settings settings;
  CLI::App app("Times a loss beside the same head with whole logits, or in bf16");
  app.add_option("--tokens", settings.tokens)->check(CLI::PositiveNumber);
  app.add_option("--width", settings.width)->check(CLI::PositiveNumber);
  app.add_option("--vocabulary", settings.vocabulary)->check(CLI::PositiveNumber);
  app.add_option("--recipe", settings.recipe);
  app.add_option("--baselines", settings.baselines)
      ->check(CLI::IsMember({"whole", "bf16", "linear"}));
  app.add_option("--samples", settings.samples)->check(CLI::PositiveNumber);
  app.add_option("--out-filename", settings.csv, "Write the table as CSV");
  CLI11_PARSE(app, argc, argv);
  compare(settings);
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
