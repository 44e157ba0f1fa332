#pragma once

#include "f8c/TensorView.h"

#include <filesystem>
#include <string>
#include <vector>

constexpr const char *embeddingName = "model.embed_tokens.weight", *headName = "lm_head.weight";

/// The shape of a Llama or Qwen3 model.
struct Architecture {
  /// Reads a Hugging Face `config.json`. Throws an error that names any setting that the trainer
  /// cannot honour.
  static Architecture read(const std::filesystem::path &path);
  /// Returns a small model whose tokens are bytes.
  static Architecture small(std::int64_t layers, std::int64_t heads);

  std::int64_t vocabulary, positions, layers, width, hiddenWidth, heads, keyHeads, headWidth;
  double epsilon;
  /// RoPE's angle for each pair of a head's features, in radians a position.
  std::vector<float> frequencies;
  /// Whether each head of q and k has an RMS norm, as in Qwen3.
  bool hasHeadNorms;
  /// Whether the output head's weight is the embedding.
  bool isTied;
  /// The `config.json` of the checkpoints that the trainer writes.
  std::string json;
};

/// How a micro-batch is computed.
struct Compute {
  std::int64_t tokens() const { return sequences * length; }

  /// A micro-batch has this many sequences, of `length` tokens each.
  std::int64_t sequences = 8, length = 64;
  /// The most tokens whose logits exist at one time: a multiple of 16, or 0 for f8c's default.
  std::int64_t chunk = 0;
  /// The type of the linear layers' inputs and results.
  f8c::DType dtype = f8c::DType::BF16;
  /// The head's recipe is that of the other layers, unless it is given.
  std::string recipe = "delayed", headRecipe;
};
