#pragma once

/// Every file holds whole tensors, so it serves any number of ranks. All ranks make each call, and
/// the first one writes.

#include "examples/llama/Config.h"
#include "examples/llama/Optimizer.h"

/// Loads the weights of a Hugging Face checkpoint, which may be sharded.
void loadModel(const std::filesystem::path &folder, const Weights &weights);
/// Writes a bf16 checkpoint that transformers loads, with the tokenizer's files from `source`.
void saveModel(const std::filesystem::path &folder, const std::filesystem::path &source,
               const Architecture &shape, const Weights &weights);

/// All that a later step depends on.
struct TrainingState {
  /// Writes one safetensors file, so that a crash cannot leave parts from different steps.
  void save(const std::filesystem::path &path) const;
  void load(const std::filesystem::path &path);
  /// `load` also takes the first version of the file, which is not safetensors.
  static bool isV1(const std::filesystem::path &path);
  void loadV1(const std::filesystem::path &path);

  f8c::Context &context;
  const Weights &weights;
  const Optimizer &optimizer;
  std::int64_t step = 0;
};
