#include "tools/f8c/bench/TimingCommands.h"

#include "lib/support/Fail.h"
#include "lib/support/Limits.h"
#include "tools/f8c/bench/StockModels.h"
#include "tools/f8c/support/Help.h"

namespace f8c::cli {
namespace {

CLI::Validator positive() { return CLI::Range(std::int64_t{1}, maxColumns).description(""); }

void addTimingFlags(CLI::App &app, BenchOptions &options, std::string &device) {
  addDeviceFlag(app, device);
  app.add_option("--samples", options.samples,
                 "Timings per variant; by default 15, or as few as 3 if they are slow")
      ->check(positive());
  asOutput(app.add_option("--out-filename", options.csv, "Write the median times as CSV"));
  app.add_flag("--autotune", options.autotune, autotuneHelp);
}

template <typename Command>
CLI::App &addBench(CLI::App &app, Command &command, std::string &device) {
  addTimingFlags(app, command.bench, device);
  asOutput(app.add_option("--plot", command.bench.plot, "Plot the results as SVG"));
  return *app.callback([&command, &device] { runCommand(command, device); });
}

void addBenchGemm(CLI::App &bench, BenchGemmCommand &command, std::string &device) {
  CLI::App &app = addBench(*bench.add_subcommand("gemm", "Time float8 GEMMs against bf16 GEMMs"),
                           command, device);
  app.footer(help::benchGemm);
  CLI::Option *shapes =
      app.add_option("--shape-gen-name", command.shapes, "The set of GEMM shapes, described below")
          ->check(CLI::IsMember({"llama", "square", "sweep", "custom"}))
          ->capture_default_str();
  app.add_option("--recipe", command.recipe, "Time a linear layer's three GEMMs under this recipe")
      ->type_name("PRESET")
      ->check(faultOfRecipe);
  app.add_option("--n-limit", command.limit, "Stop after this many rows of results")
      ->check(positive());
  CLI::Option *m =
      app.add_option("--M", command.m, "Rows of the input (tokens)")->check(positive());
  for (CLI::Option *other :
       {app.add_option("--K", command.k, "Columns of the input (input features)"),
        app.add_option("--N", command.n, "Columns of the output (output features)")})
    m->needs(other->check(positive())->needs(m));
  app.callback([&command, &device, shapes, m] {
    if (m->count() > 0 && shapes->count() == 0)
      command.shapes = "custom";
    if ((m->count() > 0) != (command.shapes == "custom"))
      throw CLI::ValidationError("--shape-gen-name",
                                 "custom takes --M, --K and --N, and no other does");
    runCommand(command, device);
  });
}

void addBenchCast(CLI::App &bench, BenchCastCommand &command, std::string &device) {
  CLI::App &app = addBench(
      *bench.add_subcommand("cast", "Time float8 casts of a bf16 matrix against a plain copy"),
      command, device);
  app.footer(help::benchCast);
  app.add_option("--M", command.rows, "Rows of the matrix")
      ->check(positive())
      ->capture_default_str();
  app.add_option("--K", command.columns, "Columns of the matrix")
      ->check(positive())
      ->capture_default_str();
}

CLI::Option *addModelTypeFlag(CLI::App &app, std::string &modelType, CLI::Option *model) {
  return app
      .add_option("--model-type", modelType,
                  "Use a built-in model, which has its own default token count")
      ->check(CLI::IsMember(stockModels()))
      ->excludes(model);
}

void addBenchModel(CLI::App &bench, BenchModelCommand &command, std::string &device) {
  CLI::App &app =
      addBench(*bench.add_subcommand(
                   "model", "Time a training step: fused, unfused, in bf16, and its GEMMs alone"),
               command, device);
  app.footer(help::benchModel);
  addModelFlags(app, command.model, command.options);
  app.remove_option(app.get_option("--no-fuse"));
  CLI::Option *stock =
      addModelTypeFlag(app, command.modelType, app.get_option("model")->required(false));
  asOutput(app.add_option("--out-json", command.json, "Write the results as JSON"));
  CLI::Option *tokens = addTokensFlag(app, command.tokens)->check(positive());
  addMemoryFlags(app, command.memory);
  app.callback([&command, &device, stock, tokens] {
    if (command.model.empty() && stock->empty())
      throw CLI::RequiredError("a model or --model-type");
    if (!stock->empty() && tokens->empty())
      command.tokens = stockModels().at(command.modelType).tokens;
    runCommand(command, device);
  });
}

/// Adds the `--scaling-type-*` flags. Returns a function that appends them to a recipe as
/// overrides.
std::function<void(std::string &)> addScalingFlags(CLI::App &app) {
  std::vector<std::pair<std::string, CLI::Option *>> flags;
  for (const auto &[role, word] :
       {std::pair{"input", "input"}, {"weight", "weight"}, {"grad_output", "grad-output"}})
    flags.emplace_back(
        role, app.add_option(fmt::format("--scaling-type-{}", word))
                  ->description(fmt::format("Override the recipe's scaling type for {}", role))
                  ->type_name("TEXT")
                  ->check(CLI::IsMember({"dynamic", "delayed", "static"})));
  return [flags](std::string &recipe) {
    for (const auto &[role, flag] : flags) {
      if (flag->count() == 0)
        continue;
      recipe = fmt::format("{}, {} = <scaling = {}>", recipe.empty() ? "tensorwise" : recipe, role,
                           flag->as<std::string>());
      if (const std::string fault = faultOfRecipe(recipe); !fault.empty())
        throw CLI::ValidationError(flag->get_name(), fault);
    }
  };
}

void addProfile(CLI::App &parent, ProfileCommand &command, std::string &device) {
  CLI::App &app = *parent.add_subcommand(
      "profile", "Time each kernel of a training step, in float8 and in bf16");
  app.footer(help::profile);
  app.add_option("prefix", command.prefix, "The path prefix of the trace files")
      ->required()
      ->type_name("PATH_PREFIX")
      ->check([](const std::string &prefix) {
        // Other commands take their model in this place.
        const bool isModel =
            prefix == "-" || prefix.ends_with(".mlir") || prefix.ends_with(".mlirbc");
        return isModel ? "this names the traces; a model goes after --model" : "";
      });
  CLI::Option *model = asInput(app.add_option("--model", command.model, modelHelp));
  addModelTypeFlag(app, command.modelType, model)->capture_default_str();
  app.add_option("--tokens", command.tokens,
                 "The token count; by default the built-in model's, or 1024 for --model")
      ->check(positive());
  app.add_option("--dtype-filter", command.types, "Which variants to run")
      ->check(CLI::IsMember({"both", "float8", "bfloat16"}))
      ->capture_default_str();
  addSourceFlags(app, command.options, "--recipe,--recipe-name");
  const auto addScaling = addScalingFlags(app);
  addMemoryFlags(app, command.memory);
  app.add_option_function<bool>(
         "--enable-activation-checkpointing",
         [&command](bool on) {
           command.memory.checkpoint = on ? Checkpoint::Amax : Checkpoint::None;
         },
         "True means --checkpoint amax")
      ->excludes("--checkpoint");
  addTimingFlags(app, command.bench, device);
  app.callback([&command, &device, addScaling] {
    if (command.options.recipe.starts_with("none"))
      throw CLI::ValidationError("--recipe-name", "for no float8, use --dtype-filter bfloat16");
    addScaling(command.options.recipe);
    runCommand(command, device);
  });
}

} // namespace

void addTimingCommands(CLI::App &app, TimingCommands &commands, std::string &device) {
  CLI::App &bench =
      *app.add_subcommand("bench", "Time GEMMs, casts or a training step on this machine")
           ->require_subcommand(1);
  bench.footer(help::bench);
  addBenchGemm(bench, commands.gemm, device);
  addBenchCast(bench, commands.cast, device);
  addBenchModel(bench, commands.model, device);
  addProfile(app, commands.profile, device);
}

} // namespace f8c::cli
