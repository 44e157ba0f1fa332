#include "tools/f8c/CommandLine.h"

#include "compiler/driver/Compile.h"
#include "lib/support/Config.h"
#include "lib/support/Fail.h"
#include "lib/support/Limits.h"
#include "lib/support/Shape.h"
#include "tools/f8c/Help.h"
#include "tools/f8c/bench/StockModels.h"
#include "tools/f8c/support/Commands.h"
#include "tools/f8c/support/Output.h"

#include <CLI/CLI.hpp>

#include <set>

namespace f8c::cli {
namespace {

constexpr int failureStatus = 1, usageStatus = 2;

/// Replaces `_` by `-` in each long flag's name, and returns the words in reverse, as CLI11 takes
/// them.
std::vector<std::string> normalize(std::span<char *> arguments) {
  std::vector<std::string> words(arguments.rbegin(), arguments.rend());
  for (std::string &word : words)
    if (word.starts_with("--"))
      std::replace(word.begin(), std::ranges::find(word, '='), '_', '-');
  return words;
}

/// Marks an option as naming a file to read, where `-` is standard input.
CLI::Option *asInput(CLI::Option *option) {
  return option->type_name("FILE")->transform(
      [](const std::string &path) { return path == "-" ? "/dev/stdin" : path; });
}

/// Marks an option as naming a file to write, where `-` is standard output.
CLI::Option *asOutput(CLI::Option *option) {
  return option->type_name("FILE")->transform(
      [](const std::string &path) { return path == "-" ? "/dev/stdout" : path; });
}

constexpr const char *modelHelp = "A model in the f8 dialect, or - for standard input";

/// Returns the error message for an invalid recipe, or an empty string.
std::string faultOfRecipe(const std::string &recipe) {
  try {
    checkRecipe(recipe);
    return "";
  } catch (const Error &error) {
    return error.what();
  }
}

/// Prints each warning once, though a command may compile its model several times.
void printWarning(const std::string &warning) {
  static std::set<std::string> printed;
  if (printed.insert(warning).second)
    fmt::print(stderr, "{}\n", warning);
}

constexpr const char *recipeHelp =
    "Replace every scaling recipe in the model except 'none'.\n"
    "Presets: tensorwise, delayed, rowwise, rowwise_with_gw_hp,\n"
    "blockwise, mxfp8, tensorwise_pow2, delayed_saturating or none.\n"
    "Overrides may follow: 'delayed, input = <history = 1>'";

/// Adds the compile flags, which a .f8c file cannot take, and returns them.
std::vector<CLI::Option *> addSourceFlags(CLI::App &app, CompileOptions &options,
                                          const std::string &recipeFlag = "--recipe") {
  options.onWarning = printWarning;
  return {app.add_option("--func", options.function,
                         "The function to compile, if the model has several")
              ->type_name("NAME"),
          app.add_option(recipeFlag, options.recipe, recipeHelp)
              ->type_name("PRESET")
              ->check(faultOfRecipe),
          app.add_flag_callback(
              "--no-fuse", [&options] { options.fuse = false; },
              "Run one kernel per op, with bit-identical results"),
          app.add_flag("--f32-gradients", options.f32Gradients,
                       "Give every parameter an f32 gradient")};
}

std::vector<CLI::Option *> addModelFlags(CLI::App &app, std::string &model,
                                         CompileOptions &options) {
  asInput(app.add_option("model", model, modelHelp))->required();
  return addSourceFlags(app, options);
}

constexpr const char *autotuneHelp =
    "Time tilings and GEMM algorithms on the device, and cache the fastest";

CLI::Option *addDeviceFlag(CLI::App &app, std::string &device) {
  return app
      .add_option("--device", device,
                  "The device; auto picks the first usable GPU, or else the CPU")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}))
      ->capture_default_str();
}

CLI::Option *addTokensFlag(CLI::App &app, std::int64_t &tokens) {
  return app
      .add_option("--tokens", tokens,
                  "The token count; for [?, ?, d], the sequence length at batch 1")
      ->check(CLI::Range(std::int64_t{0}, maxElements).description(""))
      ->capture_default_str();
}

void addMemoryFlags(CLI::App &app, MemoryOptions &memory) {
  static const std::map<std::string, Checkpoint> policies = {{"none", Checkpoint::None},
                                                             {"selective", Checkpoint::Selective},
                                                             {"amax", Checkpoint::Amax},
                                                             {"full", Checkpoint::Full}};
  app.add_option_function<std::string>(
         "--checkpoint",
         [&memory](const std::string &name) { memory.checkpoint = policies.at(name); },
         "Activation checkpointing. From the least recomputation to the most:\n"
         "none (the default), selective, amax, full")
      ->check(CLI::IsMember(policies))
      ->type_name("POLICY");
  const std::map<std::string, long double> units = {
      {"B", 1},        {"KB", 1e3},     {"MB", 1e6},     {"GB", 1e9},    {"TB", 1e12},
      {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}};
  app.add_option_function<long double>(
         "--memory-budget",
         [&memory](long double bytes) {
           if (!(bytes >= 0 && bytes <= SIZE_MAX))
             throw CLI::ValidationError("--memory-budget",
                                        "expected a size from 0 to 2^64 - 1 bytes");
           memory.budget = static_cast<std::size_t>(bytes);
         },
         "Limit f8c's memory: 6GiB, 512MB or a byte count")
      ->transform(CLI::AsNumberWithUnit(units).description(""))
      ->type_name("SIZE");
}

/// Adds the sharding flags, and returns the option `--fsdp`.
CLI::Option *addShardingFlags(CLI::App &app, ShardingOptions &sharding, const std::string &help) {
  CLI::Option *fsdp = app.add_flag("--fsdp")->description(help);
  app.add_flag("--keep-weights", sharding.keepWeights, "All-gather the weights only once per step")
      ->needs(fsdp);
  app.add_option_function<std::string>(
         "--reduce-type",
         [&sharding](const std::string &name) {
           sharding.reduceType = name == "f32" ? DType::F32 : DType::BF16;
         },
         "The type in which gradients are reduced across ranks")
      ->check(CLI::IsMember({"f32", "bf16"}))
      ->needs(fsdp);
  return fsdp;
}

std::string checkTarget(const std::string &name) {
  return name.starts_with("cpu") || name.starts_with("sm_")
             ? ""
             : "expected cpu or sm_XX, but got " + name;
}

void addCompile(CLI::App &parent, CompileCommand &command, std::string &device) {
  CLI::App &app = *parent.add_subcommand("compile", "Compile a model to a .f8c file");
  app.footer(help::compile);
  addModelFlags(app, command.model, command.options);
  asOutput(app.add_option("-o,--output", command.output,
                          "The output file; by default <model>.f8c in the current folder"));
  CLI::Option *target =
      app.add_option("--target", command.targets,
                     "cpu (this machine), cpu-avx2, cpu-avx512, or a GPU such as sm_90.\n"
                     "Repeatable. Defaults to this machine's best device")
          ->allow_extra_args(false)
          ->check(checkTarget);
  std::vector<std::string> forms(compiler::phaseNames.begin(), compiler::phaseNames.end());
  forms.insert(forms.end(), compiler::cpuForms.begin(), compiler::cpuForms.end());
  forms.insert(forms.end(), compiler::cudaForms.begin(), compiler::cudaForms.end());
  CLI::Option *emit =
      app.add_option("--emit", command.emit,
                     "Print the IR after a compiler phase, or generated code, instead")
          ->check(CLI::IsMember(forms));
  app.add_flag("--report", command.options.report, "Include the code for numerics reports");
  CLI::Option *autotune =
      app.add_flag("--autotune")->description(autotuneHelp)->excludes(target, emit);
  addDeviceFlag(app, device)->needs(autotune);
  addTokensFlag(app, command.tokens)->needs(autotune);
  app.callback([&command, &device, autotune] {
    if (autotune->count() > 0)
      command.tuneOn = openDevice(device);
    command.run();
  });
}

template <typename Command>
void runCommand(Command &command, const std::string &device) {
  runOnDevice(device, [&](const Device &opened) { command.run(opened); });
}

void addRun(CLI::App &parent, RunCommand &command, std::string &device, char **commandLine) {
  CLI::App &app = *parent.add_subcommand("run", "Run one step of a model or a .f8c file");
  std::vector<CLI::Option *> sourceFlags = addModelFlags(app, command.model, command.options);
  app.footer(help::run)->get_option("model")->description(
      "A model in the f8 dialect, a .f8c file, or - for standard input");
  addDeviceFlag(app, device);
  addMemoryFlags(app, command.memory);
  CLI::Option *inputs =
      asInput(app.add_option("--inputs", command.inputs,
                             "Arguments, parameters and result gradients: safetensors files,\n"
                             "or a sharded checkpoint's index or folder; repeatable"))
          ->allow_extra_args(false);
  // `--inputs` itself takes one word, so that the model may follow it.
  const auto more = std::make_shared<std::vector<std::string>>();
  asInput(app.add_option("more-inputs", *more,
                         "More files for --inputs, such as those from a shell glob"))
      ->needs(inputs);
  addTokensFlag(app, command.tokens)->excludes(inputs);
  asOutput(app.add_option("--output", command.output, "Write the results and gradients"));
  asInput(app.add_option("--load-state", command.loadState,
                         "Read the scaling state (the amax histories)"));
  asOutput(app.add_option("--save-state", command.saveState,
                          "Write the scaling state (the amax histories)"));
  CLI::Option *fsdp = addShardingFlags(
      app, command.sharding, "Shard the parameters and split the batch across mpirun's ranks");
  app.add_flag("--report", command.options.report,
               "Print a numerics report: the float8 error of each cast and GEMM")
      ->excludes(fsdp);
  sourceFlags.push_back(
      app.add_flag("--autotune", command.autotune, autotuneHelp)->excludes(fsdp, inputs));
  app.callback([&command, &device, sourceFlags, more, fsdp, commandLine] {
    std::ranges::copy(*more, std::back_inserter(command.inputs));
    // In `--inputs *.safetensors model.mlir`, the second file has taken the model's place.
    if (!more->empty() && command.model.ends_with(".safetensors"))
      std::swap(command.model, command.inputs.back());
    for (const CLI::Option *flag : sourceFlags)
      if (flag->count() > 0 && command.sourceFlag.empty())
        command.sourceFlag = flag->get_name();
    if (command.model.ends_with(".f8c"))
      command.refuseSourceFlag();
    if (fsdp->count() > 0)
      command.runOnRanks(device, commandLine);
    else
      runCommand(command, device);
  });
}

void addExplain(CLI::App &parent, ExplainCommand &command, std::string &device,
                std::string &target) {
  CLI::App &app =
      *parent.add_subcommand("explain", "List the kernels and GEMMs of a training step");
  app.footer(help::explain);
  addModelFlags(app, command.model, command.options);
  addDeviceFlag(app, device);
  app.add_option("--target", target,
                 "cpu, cpu-avx2, cpu-avx512 or sm_XX; by default the target of --device")
      ->check(checkTarget);
  addTokensFlag(app, command.tokens);
  addMemoryFlags(app, command.memory);
  CLI::Option *fsdp =
      addShardingFlags(app, command.sharding, "Shard the weights, and show the step of rank 0");
  fsdp->needs(app.add_option("--ranks", command.ranks,
                             "The number of ranks across which the weights are sharded")
                  ->check(CLI::Range(1, maxRanks).description(""))
                  ->needs(fsdp));
  app.add_flag("--plans", command.printsPlans,
               "Print the runtime's plans instead: every buffer and launch")
      ->excludes(app.add_flag("--json", command.json, "Print JSON instead of a table"));
  app.callback([&command, &device, &target] {
    command.run(target.empty() ? openDevice(device).target() : target);
  });
}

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

/// Returns a usage error's text, with a pointer to the right `--help`. If a subcommand is missing,
/// the text includes the help itself.
std::string describeUsage(const CLI::App *app, const CLI::Error &error) {
  std::string command = app->get_name();
  const CLI::App *last = app;
  while (!last->get_subcommands().empty()) {
    last = last->get_subcommands().front();
    command += " " + last->get_name();
  }
  if (last->get_require_subcommand_min() == 0)
    return fmt::format("{}\nSee '{} --help'.\n", error.what(), command);
  const std::vector<std::string> words = last->remaining();
  return fmt::format("expected a subcommand{}\n\n{}",
                     words.empty() ? "" : fmt::format(", but got '{}'", words.front()),
                     app->help());
}

int parseAndRun(std::span<char *> arguments) {
  CLI::App app("A compiler and runtime for float8 training", "f8c");
#if CLI11_VERSION_MAJOR > 2 || CLI11_VERSION_MINOR >= 6
  // It would wrap the footers again, and drop the indentation of their examples.
  app.get_formatter()->enable_footer_formatting(false);
#endif
  app.set_version_flag("--version", "f8c " F8C_VERSION);
  app.require_subcommand(1)->footer(help::root)->failure_message(describeUsage);
  std::string device = "auto", target;
  CompileCommand compile;
  RunCommand run;
  ExplainCommand explain;
  BenchGemmCommand benchGemm;
  BenchCastCommand benchCast;
  BenchModelCommand benchModel;
  ProfileCommand profile;
  addCompile(app, compile, device);
  addRun(app, run, device, arguments.data());
  addExplain(app, explain, device, target);
  CLI::App &bench =
      *app.add_subcommand("bench", "Time GEMMs, casts or a training step on this machine")
           ->require_subcommand(1);
  bench.footer(help::bench);
  addBenchGemm(bench, benchGemm, device);
  addBenchCast(bench, benchCast, device);
  addBenchModel(bench, benchModel, device);
  addProfile(app, profile, device);
  app.add_subcommand("devices", "List the devices and their capabilities")
      ->footer(help::devices)
      ->callback(listDevices);
  try {
    std::vector<std::string> words = normalize(arguments.subspan(1));
    app.parse(words);
  } catch (const CLI::ParseError &error) {
    return app.exit(error) == 0 ? 0 : usageStatus;
  } catch (const UsageError &error) {
    app.exit(CLI::ValidationError(error.what()));
    return usageStatus;
  }
  return 0;
}

} // namespace

int runCommandLine(std::span<char *> arguments) {
  try {
    const int status = parseAndRun(arguments);
    flushOutput();
    return status;
  } catch (const std::bad_alloc &) {
    std::fputs("f8c: out of memory\n", stderr);
  } catch (const std::exception &error) {
    // The exception that fmt throws for a failed write does not name the file.
    if (const auto *cause = dynamic_cast<const std::system_error *>(&error);
        cause && std::ferror(stdout)) {
      std::fprintf(stderr, "f8c: cannot write to standard output: %s\n",
                   cause->code().message().c_str());
      return failureStatus;
    }
    // A diagnostic starts with its location, where editors look for it.
    const bool isLocated = std::string_view(error.what()).find(": error: ") != std::string::npos;
    std::fprintf(stderr, "%s%s\n", isLocated ? "" : "f8c: ", error.what());
  }
  return failureStatus;
}

} // namespace f8c::cli
