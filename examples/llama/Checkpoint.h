#pragma once

#include "examples/llama/LossScaler.h"
#include "examples/llama/Weights.h"

/// All that a later step depends on.
struct TrainingState {
  f8c::Context &context;
  Weights &weights;
  LossScaler scaler;
  std::int64_t step = 0;
};

/// Call it between steps. A kill at any moment leaves an earlier file at `path` whole.
void saveCheckpoint(const std::string &path, const TrainingState &state);
void loadCheckpoint(const std::string &path, TrainingState &state);
