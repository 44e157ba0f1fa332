/// The flags of `f8c bench` and `f8c profile`.
#pragma once

#include "tools/f8c/support/Flags.h"

namespace f8c::cli {

struct TimingCommands {
  BenchGemmCommand gemm;
  BenchCastCommand cast;
  BenchModelCommand model;
  ProfileCommand profile;
};

/// Adds both subcommands. Parsing `app` fills in the chosen one of `commands`, and runs it.
void addTimingCommands(CLI::App &app, TimingCommands &commands, std::string &device);

} // namespace f8c::cli
