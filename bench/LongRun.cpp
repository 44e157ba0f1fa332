/// What a trainer sees over time and size: memory through many steps of changing token counts, and
/// the cost of more tokens, more layers, and micro-batches.

#include "bench/Stack.h"
#include "tools/f8c/bench/Timer.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <deque>
#include <random>

namespace {

using namespace f8c;
using bench::Stack;

struct Settings {
  std::string model;
  CompileOptions compile;
  int layers = 2, steps = 10'000, samples = 15;
  std::int64_t tokens = 512;
  unsigned seed = 0;
};

double residentMebibytes() {
  std::size_t pages = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> pages >> resident;
  return static_cast<double>(resident * sysconf(_SC_PAGESIZE)) / (1 << 20);
}

/// The first step has the most tokens. Returns whether no later one loaded or allocated.
bool soak(const Settings &settings, const Device &device, const Module &module) {
  Stack stack(Context(device), nullptr, module, settings.layers, settings.tokens);
  std::mt19937 random(settings.seed);
  std::uniform_int_distribution<std::int64_t> tokens(0, settings.tokens);
  Counters first;
  fmt::print("{:>8}  {:>13}  {:>11}  {:>5}  {:>12}\n", "step", "context bytes", "allocations",
             "loads", "resident MiB");
  for (int step = 1; step <= settings.steps; ++step) {
    stack.step(step == 1 ? settings.tokens : tokens(random));
    const Counters now = stack.context.counters();
    first = step == 1 ? now : first;
    if (step == 1 || step % std::max(settings.steps / 10, 1) == 0)
      fmt::print("{:8}  {:13}  {:11}  {:5}  {:12.1f}\n", step, stack.context.memoryUse().bytes,
                 now.allocations, now.loads, residentMebibytes());
  }
  const Counters last = stack.context.counters();
  return last.loads == first.loads && last.allocations == first.allocations;
}

void scale(const Settings &settings, const Device &device, const Module &module) {
  struct Case {
    int depth = 1, length = 1, microBatches = 1;
    ContextOptions options = {};
  };
  auto compare = [&](std::string_view name, const std::array<Case, 2> &cases) {
    std::deque<Stack> stacks;
    std::deque<cli::Timer> timers;
    for (const Case &each : cases) {
      const std::int64_t tokens = settings.tokens * each.length;
      Stack &stack = stacks.emplace_back(Context(device, each.options), nullptr, module,
                                         settings.layers * each.depth, tokens);
      timers.emplace_back(device, [&, tokens] { stack.step(tokens, each.microBatches); });
    }
    cli::alternate(std::vector{&timers[0], &timers[1]}, settings.samples);
    auto bytesOf = [](Stack &stack) {
      return static_cast<double>(stack.context.memoryUse().bytes);
    };
    fmt::print("{:38}  time {:22}  memory {:.2f}\n", name, timers[1].over(timers[0]).toString(2),
               bytesOf(stacks[1]) / bytesOf(stacks[0]));
  };
  const ContextOptions roomy = {.memory = {.budget = std::size_t{1} << 40}};
  compare("10 times the tokens", {{{}, {.length = 10}}});
  compare("10 times the layers", {{{}, {.depth = 10}}});
  compare("10 times the layers, under a budget", {{{.options = roomy}, {10, 1, 1, roomy}}});
  compare("8 micro-batches, with kept casts", {{{1, 1, 8}, {1, 1, 8, {.keepCasts = true}}}});
}

} // namespace

int main(int argc, char **argv) try {
  Settings settings;
  CLI::App app("Measures memory over many steps, and time against size");
  app.add_option("model", settings.model)->required();
  app.add_option("--recipe", settings.compile.recipe);
  app.add_option("--layers", settings.layers)->check(CLI::PositiveNumber);
  app.add_option("--tokens", settings.tokens)->check(CLI::PositiveNumber);
  app.add_option("--steps", settings.steps, "0 for none")->check(CLI::NonNegativeNumber);
  app.add_option("--samples", settings.samples, "0 for no timing")->check(CLI::NonNegativeNumber);
  app.add_option("--seed", settings.seed);
  CLI11_PARSE(app, argc, argv);
  const Device device = Device::best();
  const Module module = compile(settings.model, device, settings.compile);
  if (settings.steps > 0 && !soak(settings, device, module))
    throw Error("a step after the first loaded code or allocated memory");
  if (settings.samples > 0)
    scale(settings, device, module);
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
