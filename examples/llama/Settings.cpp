#include "examples/llama/Settings.h"

#include <CLI/CLI.hpp>

Settings Settings::parse(int argc, char **argv) {
  Settings s;
  CLI::App app("Fine-tunes a Llama or Qwen3 checkpoint in float8, or trains a small model from "
               "random weights. Under mpirun it shards the model.");
  app.option_defaults()->always_capture_default();
  const auto addCount = [&](const char *name, std::int64_t &count, const char *help, int most) {
    return app.add_option(name, count, help)->check(CLI::Range(1, most));
  };
  const auto addPositive = [&](const char *name, float &value, const char *help) {
    return app.add_option(name, value, help)->check(CLI::Range(1e-30F, 1e30F, "POSITIVE"));
  };

  CLI::Option *model =
      app.add_option("--model", s.model, "A Hugging Face checkpoint, as prepare.py downloads it")
          ->check(CLI::ExistingDirectory);
  CLI::Option *text =
      app.add_option("--text", s.text, "A file to learn byte by byte")->check(CLI::ExistingFile);
  app.add_option("--tokens", s.tokens, "A file of i32 tokens to learn; by default MODEL/tokens.bin")
      ->excludes(text);
  app.add_option("--state", s.state, "The file to resume from, and to save to");
  app.add_option("--output", s.output, "A folder for the trained model, which transformers loads");
  addCount("--layers", s.layers, "The small model's layers", 1024)->excludes(model);
  addCount("--heads", s.heads, "The small model's heads, each 16 wide", 1024)->excludes(model);
  app.add_option("--seed", s.seed, "For the small model's first weights")->excludes(model);

  addCount("--length", s.compute.length, "Tokens in a sequence", 1 << 20);
  addCount("--sequences", s.compute.sequences, "Sequences in a micro-batch", 1 << 16);
  addCount("--micro-batches", s.microBatches, "Micro-batches in a step, on each rank", 1 << 16);
  addCount("--steps", s.steps, "The step to stop after", 999'999'999);
  addCount("--every", s.every, "Steps between validations and saved states", 999'999'999);
  app.add_flag("--each-step", s.printsEachStep, "Print every step, and not one each second");

  CLI::Option *rate = addPositive("--rate", s.adamW.rate, "The learning rate; 1e-4 with --model");
  app.add_option("--weight-decay", s.adamW.weightDecay, "AdamW's weight decay, on matrices")
      ->check(CLI::Range(0.0F, 1e3F));
  addPositive("--clip", s.adamW.maxNorm, "The largest global norm of the gradients");
  app.add_option("--recipe", s.compute.recipe, "The float8 recipe, or none");
  app.add_option("--head-recipe", s.compute.headRecipe, "Another recipe for the output head");
  addCount("--chunk", s.compute.chunk, "Tokens whose logits exist at once, rounded up to 16",
           1 << 16)
      ->default_str("");
  bool isF16 = false;
  app.add_flag("--f16", isF16, "Use f16, not bf16, and adapt the loss scale");
  CLI::Option *scale =
      addPositive("--loss-scale", s.lossScale, "The first scale; 65536 with --f16");

  app.add_option("--memory-budget", s.budget, "The most that f8c may hold, such as 3MiB")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true));
  app.add_flag("!--no-keep-casts", s.keepCasts, "Cast the weights in every call");
  app.add_flag("!--no-graph", s.usesGraph, "Launch each kernel, and replay no CUDA graph");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError &error) {
    std::exit(app.exit(error));
  }

  if (*model && !*rate)
    s.adamW.rate = 1e-4F;
  if (*model && !*text && s.tokens.empty())
    s.tokens = s.model / "tokens.bin";
  s.compute.chunk = (s.compute.chunk + 15) / 16 * 16;
  s.compute.dtype = isF16 ? f8c::DType::F16 : f8c::DType::BF16;
  s.adamW.adaptsScale = isF16 || *scale;
  if (isF16 && !*scale)
    s.lossScale = 65536;
  return s;
}
