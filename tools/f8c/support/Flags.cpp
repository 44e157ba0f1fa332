#include "tools/f8c/support/Flags.h"

#include "compiler/driver/Compile.h"
#include "lib/support/Fail.h"
#include "lib/support/Limits.h"
#include "lib/support/Shape.h"

#include <set>

namespace f8c::cli {
namespace {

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

} // namespace

CLI::Option *asInput(CLI::Option *option) {
  return option->type_name("FILE")->transform(
      [](const std::string &path) { return path == "-" ? "/dev/stdin" : path; });
}

CLI::Option *asOutput(CLI::Option *option) {
  return option->type_name("FILE")->transform(
      [](const std::string &path) { return path == "-" ? "/dev/stdout" : path; });
}

std::string faultOfRecipe(const std::string &recipe) {
  try {
    checkRecipe(recipe);
    return "";
  } catch (const Error &error) {
    return error.what();
  }
}

std::vector<CLI::Option *> addSourceFlags(CLI::App &app, CompileOptions &options,
                                          const std::string &recipeFlag) {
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

} // namespace f8c::cli
