#include "tools/f8c/CommandLine.h"

#include "compiler/driver/Compile.h"
#include "lib/support/Config.h"
#include "lib/support/Fail.h"
#include "lib/support/Limits.h"
#include "lib/support/Shape.h"
#include "tools/f8c/bench/TimingCommands.h"
#include "tools/f8c/support/Flags.h"
#include "tools/f8c/support/Help.h"
#include "tools/f8c/support/Output.h"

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
  TimingCommands timing;
  addCompile(app, compile, device);
  addRun(app, run, device, arguments.data());
  addExplain(app, explain, device, target);
  addTimingCommands(app, timing, device);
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
