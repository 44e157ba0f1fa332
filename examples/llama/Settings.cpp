#include "examples/llama/Settings.h"

#include <CLI/CLI.hpp>

Settings Settings::parse(int argc, char **argv) {
  Settings s;
  CLI::App app("Fine-tunes a Llama or Qwen3 checkpoint in float8, or trains a small model from "
               "random weights.\nUnder mpirun, the model is sharded across the ranks.");
  app.option_defaults()->always_capture_default();
  const auto addCount = [&](const char *name, std::int64_t &count, const char *help, int most) {
    return app.add_option(name, count, help)->check(CLI::Range(1, most));
  };
  const auto addPositive = [&](const char *name, float &value, const char *help) {
    return app.add_option(name, value, help)->check(CLI::Range(1e-30F, 1e30F, "POSITIVE"));
  };

  CLI::Option *model =
      app.add_option("--model", s.model,
                     "A Hugging Face checkpoint folder, such as prepare.py downloads")
          ->check(CLI::ExistingDirectory);
  CLI::Option *text =
      app.add_option("--text", s.text, "A text file to train on, with one token per byte")
          ->check(CLI::ExistingFile);
  app.add_option("--tokens", s.tokens,
                 "A file of i32 tokens to train on; by default MODEL/tokens.bin")
      ->excludes(text);
  app.add_option("--state", s.state, "The training state file to resume from and save to");
  app.add_option("--output", s.output, "A folder for the trained model, in Hugging Face format");
  addCount("--layers", s.layers, "The small model's layer count", 1024)->excludes(model);
  addCount("--heads", s.heads, "The small model's attention head count; the head dimension is 16",
           1024)
      ->excludes(model);
  app.add_option("--seed", s.seed, "The seed for the small model's initial weights")
      ->excludes(model);

  addCount("--length", s.compute.length, "The sequence length, in tokens", 1 << 20);
  addCount("--sequences", s.compute.sequences, "Sequences per micro-batch", 1 << 16);
  addCount("--micro-batches", s.microBatches, "Micro-batches per step on each rank", 1 << 16);
  addCount("--steps", s.steps, "The total number of steps, including any before a resume",
           999'999'999);
  addCount("--every", s.every, "Steps between validations and saves of --state", 999'999'999);
  app.add_flag("--each-step", s.printsEachStep,
               "Print progress after every step, instead of once a second");

  CLI::Option *rate =
      addPositive("--rate", s.adamW.rate, "The learning rate; with --model, the default is 1e-4");
  app.add_option("--weight-decay", s.adamW.weightDecay,
                 "AdamW's weight decay, applied to matrices only")
      ->check(CLI::Range(0.0F, 1e3F));
  addPositive("--clip", s.adamW.maxNorm, "Clip the global gradient norm to this value");
  app.add_option("--recipe", s.compute.recipe,
                 "The float8 scaling recipe, or none for high precision");
  app.add_option("--head-recipe", s.compute.headRecipe,
                 "The output head's recipe; by default the same as --recipe");
  addCount("--chunk", s.compute.chunk, "Tokens per loss chunk, rounded up to a multiple of 16",
           1 << 16)
      ->default_str("");
  bool isF16 = false;
  app.add_flag("--f16", isF16, "Use f16 instead of bf16, with dynamic loss scaling");
  CLI::Option *scale = addPositive("--loss-scale", s.lossScale,
                                   "Enable dynamic loss scaling, starting from this scale;\n"
                                   "with --f16, the default is 65536");

  app.add_option("--memory-budget", s.budget,
                 "Limit f8c's memory, such as 3MiB; excludes the trainer's tensors")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true));
  app.add_flag("!--no-keep-casts", s.keepCasts,
               "Cast the weights in every call, instead of caching the casts");
  app.add_flag("!--no-graph", s.usesGraph,
               "Launch kernels individually, instead of replaying a CUDA graph");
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
