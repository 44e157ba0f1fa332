/// Trains a small Llama model on the bytes of a text file, using f8c as a large trainer would.
///
/// f8c runs everything but attention, the loss and the optimizer. Those are the trainer's own, and
/// are kept on the host here so that the same code serves any device.

#include "examples/Recasts.h"
#include "examples/llama/Checkpoint.h"
#include "examples/llama/CountingAllocator.h"
#include "examples/llama/Model.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>

namespace {

struct Settings {
  Config config;
  std::string text = "/usr/share/common-licenses/GPL-3", checkpoint;
  std::int64_t steps = 200, every = 25, microBatches = 2;
  float rate = 5e-3F;
  LossScaler scaler;
  unsigned seed = 0;
  std::optional<std::size_t> budget;
  bool keepCasts = true;
};

/// Returns the mean loss. `overflow` is an f32 scalar.
float runStep(const Settings &settings, const Text &text, Model &model, TrainingState &state,
              const f8c::Tensor &overflow) {
  const float share = 1 / static_cast<float>(settings.microBatches);
  float loss = 0;
  for (std::int64_t index = 0; index < settings.microBatches; ++index)
    loss += share * model.train(text.training((state.step * settings.microBatches) + index),
                                share * state.scaler.scale, /*accumulate=*/index > 0);
  ++state.step;

  // An optimizer on the device would read the flag there, and the host would never wait for it.
  state.context.findOverflow(overflow);
  const bool overflowed = overflow.read()[0] != 0;
  const float warmUp = std::min(1.0F, static_cast<float>(state.step) / 10);
  if (overflowed)
    fmt::print("step {:4}  overflow at a loss scale of {}\n", state.step, state.scaler.scale);
  else
    state.weights.update(warmUp * settings.rate, state.scaler.scale);
  state.scaler.record(overflowed);
  state.context.endStep({.discardIf = overflow});
  return loss;
}

float validate(const Text &text, Model &model) {
  constexpr int batches = 4;
  float loss = 0;
  for (int index = 0; index < batches; ++index)
    loss += model.evaluate(text.validation(index)) / batches;
  return loss;
}

void train(const Settings &settings) {
  const Config &config = settings.config;
  const Text text(settings.text, config);
  const f8c::Device device = f8c::Device::best();
  fmt::print("device: {}\n", device.description());

  CountingAllocator allocator{device};
  Weights weights(device, settings.seed);
  f8c::Context context(device, {.memory = Model::memoryOptions(config, settings.budget),
                                .allocator = std::ref(allocator),
                                .keepCasts = settings.keepCasts});
  Model model(context, config, Modules(config, device), weights);
  const f8c::Tensor overflow(device, f8c::DType::F32, {});

  TrainingState state{context, weights, settings.scaler};
  if (std::filesystem::exists(settings.checkpoint)) {
    loadCheckpoint(settings.checkpoint, state);
    fmt::print("resumed after step {}\n", state.step);
  }

  while (state.step < settings.steps) {
    const float loss = runStep(settings, text, model, state, overflow);
    if (state.step % settings.every != 0 && state.step != settings.steps)
      continue;
    const float validation = validate(text, model);
    fmt::print("step {:4}  loss {:.4f}  validation {:.4f}  f8c: at most {} KiB, {} allocations\n",
               state.step, loss, validation, allocator.peakBytes >> 10, allocator.calls);
    if (!settings.checkpoint.empty())
      saveCheckpoint(settings.checkpoint, state);
  }
  printRecasts(context);
}

} // namespace

int main(int argc, char **argv) try {
  Settings settings;
  Config &config = settings.config;
  CLI::App app("Trains a small Llama model on the bytes of a text file, in float8");
  app.option_defaults()->always_capture_default();
  const auto addCount = [&](const char *name, std::int64_t &count, const char *help, int most) {
    app.add_option(name, count, help)->check(CLI::Range(1, most));
  };
  app.add_option("--text", settings.text, "The file to learn")->check(CLI::ExistingFile);
  addCount("--layers", config.layers, "Llama layers", 1024);
  addCount("--heads", config.heads, "Attention heads, each 16 wide", 1024);
  addCount("--length", config.length, "Tokens in a sequence", 1 << 16);
  addCount("--sequences", config.sequences, "Sequences in a micro-batch", 1 << 16);
  addCount("--micro-batches", settings.microBatches, "Micro-batches in a step", 1 << 16);
  addCount("--chunk", config.chunk, "Tokens in a call of the output head", 1 << 16);
  addCount("--steps", settings.steps, "The step to stop after", 999'999'999);
  addCount("--every", settings.every, "Steps between validations and checkpoints", 999'999'999);
  app.add_option("--state", settings.checkpoint, "The checkpoint to resume from, and to save to");
  app.add_option("--recipe", config.recipe, "The float8 recipe, or none");
  app.add_flag_callback("--f16", [&] { config.dtype = f8c::DType::F16; }, "Use f16, not bf16");
  app.add_option("--loss-scale", settings.scaler.scale, "The loss's first scale")
      ->check(CLI::PositiveNumber);
  app.add_option("--rate", settings.rate, "Adam's learning rate");
  app.add_option("--seed", settings.seed, "For the first weights");
  app.add_option("--memory-budget", settings.budget, "The most that f8c may hold, such as 3MiB")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true));
  app.add_flag("!--no-keep-casts", settings.keepCasts, "Cast the weights in every call");
  CLI11_PARSE(app, argc, argv);

  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  train(settings);
  return 0;
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
