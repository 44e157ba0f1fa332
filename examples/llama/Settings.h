#pragma once

#include "examples/llama/Config.h"
#include "examples/llama/kernels/AdamW.h"

#include <optional>

/// The command line. `--help` describes each member.
struct Settings {
  /// Exits after `--help`, or if the command line is wrong.
  static Settings parse(int argc, char **argv);

  std::filesystem::path model, tokens, text = "/usr/share/common-licenses/GPL-3", state, output;
  std::int64_t layers = 2, heads = 4;
  unsigned seed = 0;
  Compute compute;
  AdamWOptions adamW;
  float lossScale = 1;
  std::int64_t steps = 200, microBatches = 2, every = 25;
  bool printsEachStep = false;
  std::optional<std::size_t> budget;
  bool keepCasts = true, usesGraph = true;
};
