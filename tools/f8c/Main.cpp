/// The command line: flags, and the exit status.

#include "compiler/Compile.h"
#include "lib/Artifact.h"
#include "lib/Config.h"
#include "lib/Fail.h"
#include "lib/Limits.h"
#include "lib/Shape.h"
#include "tools/f8c/Commands.h"

#include <CLI/CLI.hpp>

#include <span>

namespace f8c::cli {
namespace {

constexpr int failureStatus = 1, usageStatus = 2;

/// Writes the `_` in each long flag's name as `-`, and returns the words as CLI11 takes them.
std::vector<std::string> normalize(std::span<char *> arguments) {
  std::vector<std::string> words(arguments.rbegin(), arguments.rend());
  for (std::string &word : words)
    if (word.starts_with("--"))
      std::replace(word.begin(), std::ranges::find(word, '='), '_', '-');
  return words;
}

/// Returns the flags that only a model's source can take.
std::array<CLI::Option *, 3> addModelFlags(CLI::App &app, std::string &model,
                                           CompileOptions &options) {
  app.add_option("model", model, "The model")->required()->type_name("FILE");
  auto checkFlag = [](const std::string &recipe) -> std::string {
    try {
      checkRecipe(recipe);
      return "";
    } catch (const Error &error) {
      return error.what();
    }
  };
  return {app.add_option("--func", options.function, "The function, if the model has several")
              ->type_name("NAME"),
          app.add_option("--recipe", options.recipe, "Replace every recipe but none")
              ->type_name("PRESET")
              ->check(checkFlag),
          app.add_flag_callback(
              "--no-fuse", [&options] { options.fuse = false; }, "Give each op its own kernel")};
}

void addDeviceFlag(CLI::App &app, std::string &device) {
  app.add_option("--device", device, "Where to run")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}))
      ->capture_default_str();
}

CLI::Option *addTokensFlag(CLI::App &app, std::int64_t &tokens) {
  return app.add_option("--tokens", tokens, "The last dynamic dimension; the others are 1")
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
         "What backward keeps; it computes the rest again")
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
         "The most memory that f8c may hold, such as 6GiB, 512MB or a number of bytes")
      ->transform(CLI::AsNumberWithUnit(units).description(""))
      ->type_name("SIZE");
}

/// Returns `--fsdp`.
CLI::Option *addShardingFlags(CLI::App &app, ShardingOptions &sharding, const std::string &help) {
  CLI::Option *fsdp = app.add_flag("--fsdp")->description(help);
  app.add_flag("--keep-weights", sharding.keepWeights, "Gather the weights once for the whole step")
      ->needs(fsdp);
  app.add_option_function<std::string>(
         "--reduce-type",
         [&sharding](const std::string &name) {
           sharding.reduceType = name == "f32" ? DType::F32 : DType::BF16;
         },
         "What gradients travel in")
      ->check(CLI::IsMember({"f32", "bf16"}))
      ->needs(fsdp);
  return fsdp;
}

std::string checkTarget(const std::string &name) {
  return name.starts_with("cpu") || name.starts_with("sm_")
             ? ""
             : "expected cpu or sm_XX, but got " + name;
}

void addCompile(CLI::App &parent, CompileCommand &command) {
  CLI::App &app = *parent.add_subcommand("compile", "Compile a model to a .f8c file");
  addModelFlags(app, command.model, command.options);
  app.add_option("-o,--output", command.output, "By default, the model's name with .f8c")
      ->type_name("FILE");
  app.add_option("--target", command.targets,
                 "cpu, cpu-avx2, cpu-avx512 or sm_XX; repeatable; by default this machine's best")
      ->allow_extra_args(false)
      ->check(checkTarget);
  std::vector<std::string> forms(phaseNames.begin(), phaseNames.end());
  forms.insert(forms.end(), cpuForms.begin(), cpuForms.end());
  forms.insert(forms.end(), cudaForms.begin(), cudaForms.end());
  app.add_option("--emit", command.emit, "Print a phase or a form of the code instead")
      ->check(CLI::IsMember(forms));
  app.add_flag("--report", command.options.report, "Add the code for numerics reports");
  app.callback([&command] { command.run(); });
}

void addRun(CLI::App &parent, RunCommand &command, std::string &device, char **commandLine) {
  CLI::App &app = *parent.add_subcommand("run", "Run one step of a model or a .f8c file");
  const auto sourceFlags = addModelFlags(app, command.model, command.options);
  addDeviceFlag(app, device);
  addMemoryFlags(app, command.memory);
  CLI::Option *inputs = app.add_option("--inputs", command.inputs,
                                       "Arguments, parameters and result gradients; repeatable")
                            ->type_name("FILE")
                            ->allow_extra_args(false);
  addTokensFlag(app, command.tokens)->excludes(inputs);
  app.add_option("--output", command.output, "Write the results and gradients")->type_name("FILE");
  app.add_option("--load-state", command.loadState, "Start from this scaling state")
      ->type_name("FILE");
  app.add_option("--save-state", command.saveState, "Write the scaling state")->type_name("FILE");
  CLI::Option *fsdp =
      addShardingFlags(app, command.sharding, "Share the rows and parameters among mpirun's ranks");
  app.add_flag("--report", command.options.report, "Print what float8 did to each cast and GEMM")
      ->excludes(fsdp);
  app.callback([&command, &device, sourceFlags, fsdp, commandLine] {
    for (const CLI::Option *flag : sourceFlags)
      if (flag->count() > 0 && isArtifact(command.model))
        throw CLI::ValidationError(flag->get_name(), "a .f8c file is already compiled");
    if (fsdp->count() > 0)
      command.runOnRanks(device, commandLine);
    else
      command.run(openDevice(device));
  });
}

void addExplain(CLI::App &parent, ExplainCommand &command, std::string &device,
                std::string &target) {
  CLI::App &app =
      *parent.add_subcommand("explain", "List the kernels and GEMMs of a training step");
  addModelFlags(app, command.model, command.options);
  addDeviceFlag(app, device);
  app.add_option("--target", target, "cpu, cpu-avx2, cpu-avx512 or sm_XX; by default the device's")
      ->check(checkTarget);
  addTokensFlag(app, command.tokens);
  addMemoryFlags(app, command.memory);
  CLI::Option *fsdp = addShardingFlags(app, command.sharding, "With sharded weights, on one rank");
  fsdp->needs(app.add_option("--ranks", command.ranks, "How many share the weights")
                  ->check(CLI::Range(1, maxRanks).description(""))
                  ->needs(fsdp));
  app.add_flag("--json", command.json, "Print JSON instead of a table");
  app.callback([&command, &device, &target] {
    command.run(target.empty() ? openDevice(device).target() : target);
  });
}

CLI::Validator positive() { return CLI::Range(std::int64_t{1}, maxColumns).description(""); }

template <typename Command>
CLI::App &addBench(CLI::App &app, Command &command, std::string &device) {
  addDeviceFlag(app, device);
  app.add_option("--samples", command.samples, "Timings of each row")
      ->check(positive())
      ->capture_default_str();
  app.add_option("--out-filename", command.csv, "Write the medians as CSV")->type_name("FILE");
  return *app.callback([&command, &device] { command.run(openDevice(device)); });
}

void addBenchCast(CLI::App &bench, BenchCastCommand &command, std::string &device) {
  CLI::App &app =
      addBench(*bench.add_subcommand("cast", "Time casts of a bf16 matrix beside a copy of it"),
               command, device);
  app.add_option("--M", command.rows, "Rows")->check(positive())->capture_default_str();
  app.add_option("--K", command.columns, "Columns")->check(positive())->capture_default_str();
}

void addBenchModel(CLI::App &bench, BenchModelCommand &command, std::string &device) {
  CLI::App &app =
      addBench(*bench.add_subcommand("model", "Time a training step fused, unfused and in bf16"),
               command, device);
  app.remove_option(addModelFlags(app, command.model, command.options).back());
  addTokensFlag(app, command.tokens)->check(positive());
  addMemoryFlags(app, command.memory);
}

int parseAndRun(std::span<char *> arguments) {
  CLI::App app("A compiler and runtime for float8 training", "f8c");
  app.set_version_flag("--version", "f8c " F8C_VERSION);
  app.require_subcommand(1);
  std::string device = "auto", target;
  CompileCommand compile;
  RunCommand run;
  ExplainCommand explain;
  BenchCastCommand benchCast;
  BenchModelCommand benchModel;
  addCompile(app, compile);
  addRun(app, run, device, arguments.data());
  addExplain(app, explain, device, target);
  CLI::App &bench = *app.add_subcommand("bench", "Time f8c on this machine")->require_subcommand(1);
  addBenchCast(bench, benchCast, device);
  addBenchModel(bench, benchModel, device);
  app.add_subcommand("devices", "List the devices, and what each can do")->callback(listDevices);
  try {
    std::vector<std::string> words = normalize(arguments.subspan(1));
    app.parse(words);
  } catch (const CLI::ParseError &error) {
    return app.exit(error) == 0 ? 0 : usageStatus;
  }
  if (std::fflush(stdout) != 0)
    fail("cannot write to standard output");
  return 0;
}

} // namespace
} // namespace f8c::cli

int main(int argc, char **argv) {
  try {
    return f8c::cli::parseAndRun({argv, argv + argc});
  } catch (const std::bad_alloc &) {
    std::fputs("f8c: out of memory\n", stderr);
  } catch (const std::exception &error) {
    // A diagnostic starts with its location, where editors look for it.
    const bool isLocated = std::string_view(error.what()).find(": error: ") != std::string::npos;
    std::fprintf(stderr, "%s%s\n", isLocated ? "" : "f8c: ", error.what());
  }
  return f8c::cli::failureStatus;
}
