/// Times a model's training step, beside the same step unfused and in bf16.

#include "f8c/f8c.h"
#include "lib/Fail.h"
#include "lib/Files.h"
#include "tools/f8c/Commands.h"
#include "tools/f8c/Step.h"
#include "tools/f8c/Timer.h"

#include <deque>

namespace f8c::cli {
namespace {

struct Variant {
  Variant(std::string_view name, const Device &device, const Module &module, TensorSource &source,
          const MemoryOptions &memory)
      : name(name), context(device), step(context, module, source, memory),
        timer(device, [this] { graph.run(); }) {}

  std::string_view name;
  Context context;
  Step step;
  Graph graph{context, [this](Stream stream) { step.run(stream); }};
  Timer timer;
};

} // namespace

void BenchModelCommand::run(const Device &device) const {
  refuseToReplace(model, {csv});
  auto compileAs = [&](const std::string &recipe, bool fuse) {
    return compile(model, device, {.function = options.function, .recipe = recipe, .fuse = fuse});
  };
  const Module fused = compileAs(options.recipe, true);
  RandomSource source(fused, tokens);
  std::deque<Variant> variants;
  variants.emplace_back("fused", device, fused, source, memory);
  variants.emplace_back("unfused", device, compileAs(options.recipe, false), source, memory);
  variants.emplace_back("bf16", device, compileAs("none", true), source, memory);
  for (int i = 0; i < samples; ++i)
    for (Variant &variant : variants)
      variant.timer.sample();

  fmt::print("A training step of {} with {} tokens on {}: the median and quartiles of {} samples\n",
             fused.name(), tokens, device.description(), samples);
  fmt::print("{:8}  {:>10}  {:>21}  {:>16}\n", "variant", "time (ms)", "quartiles",
             "speedup on bf16");
  const double baseline = variants.back().timer.quantile(0.5);
  std::string table = "variant,time_s\n";
  for (Variant &variant : variants) {
    Timer &timer = variant.timer;
    fmt::print("{:8}  {:10.3f}  {:>21}  {:16.2f}\n", variant.name, timer.quantile(0.5) * 1e3,
               timer.quartiles(), baseline / timer.quantile(0.5));
    table += fmt::format("{},{:.6g}\n", variant.name, timer.quantile(0.5));
  }
  if (variants.front().timer.quantile(0.5) >= baseline)
    fmt::print("Float8 does not pay here.\n");
  if (!csv.empty())
    writeFile(csv, {table});
}

} // namespace f8c::cli
