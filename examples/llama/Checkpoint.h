#pragma once

#include "examples/llama/LossScaler.h"
#include "examples/llama/Weights.h"

/// The state that a checkpoint holds, which is all that later steps depend on.
struct TrainingState {
  f8c::Context &context;
  Weights &weights;
  LossScaler scaler;
  std::int64_t step = 0;
};

/// Saves the state atomically, so a crash leaves an existing file at `path` intact. Call it between
/// steps.
void saveCheckpoint(const std::string &path, const TrainingState &state);
void loadCheckpoint(const std::string &path, TrainingState &state);
