/// The flags that several subcommands share. A variable that a flag sets must outlive the parse.
#pragma once

#include "tools/f8c/support/Commands.h"

#include <CLI/CLI.hpp>

namespace f8c::cli {

constexpr const char *modelHelp = "A model in the f8 dialect, or - for standard input";
constexpr const char *autotuneHelp =
    "Time tilings and GEMM algorithms on the device, and cache the fastest";

/// Marks an option as naming a file to read, where `-` is standard input.
CLI::Option *asInput(CLI::Option *option);

/// Marks an option as naming a file to write, where `-` is standard output.
CLI::Option *asOutput(CLI::Option *option);

/// Returns the error message for an invalid recipe, or an empty string.
std::string faultOfRecipe(const std::string &recipe);

/// Adds the compile flags, which a .f8c file cannot take, and returns them.
std::vector<CLI::Option *> addSourceFlags(CLI::App &app, CompileOptions &options,
                                          const std::string &recipeFlag = "--recipe");

/// Adds the positional model and the compile flags, and returns the flags.
std::vector<CLI::Option *> addModelFlags(CLI::App &app, std::string &model,
                                         CompileOptions &options);

CLI::Option *addDeviceFlag(CLI::App &app, std::string &device);
CLI::Option *addTokensFlag(CLI::App &app, std::int64_t &tokens);
void addMemoryFlags(CLI::App &app, MemoryOptions &memory);

/// Runs `command` on the device that `--device` names.
template <typename Command>
void runCommand(Command &command, const std::string &device) {
  runOnDevice(device, [&](const Device &opened) { command.run(opened); });
}

} // namespace f8c::cli
