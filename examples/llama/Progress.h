#pragma once

#include "examples/llama/kernels/AdamW.h"

#include <fmt/format.h>

#include <chrono>
#include <utility>

/// Prints a step's loss and the speed, about once a second.
class Progress {
public:
  explicit Progress(std::int64_t tokensPerStep) : tokensPerStep(tokensPerStep) {}

  /// Runs and times `step`, which returns its `StepState`. The first step is always printed.
  void track(std::int64_t number, bool mustPrint, const auto &step) {
    const auto start = std::chrono::steady_clock::now();
    const StepState state = step();
    elapsed += std::chrono::steady_clock::now() - start;
    tokens += tokensPerStep;
    if (isSilent)
      return;
    if (state.overflow != 0) {
      fmt::print("step {:4}  overflow, so no update; the loss scale is now {}\n", number,
                 state.lossScale);
    } else if (std::exchange(isFirst, false) || mustPrint || elapsed.count() >= 1) {
      fmt::print("step {:4}  loss {:.4f}  gradient norm {:.4f}  {:.0f} tokens/s\n", number,
                 state.loss, state.norm, std::exchange(tokens, 0) / elapsed.count());
      elapsed = {};
    }
  }

  bool isSilent = false;

private:
  std::int64_t tokensPerStep;
  /// The tokens and the time of the steps since the last line.
  std::int64_t tokens = 0;
  std::chrono::duration<double> elapsed = {};
  bool isFirst = true;
};
