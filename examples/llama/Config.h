#pragma once

#include "f8c/TensorView.h"

#include <string>

/// The shape of the model, and of one micro-batch.
struct Config {
  /// A token is a byte.
  static constexpr std::int64_t vocabulary = 256;
  static constexpr std::int64_t headWidth = 16;

  std::int64_t layers = 2, heads = 4;
  /// A micro-batch has this many sequences, of `length` tokens each.
  std::int64_t sequences = 8, length = 64;
  /// The most tokens whose logits exist at one time.
  std::int64_t chunk = 128;
  /// The type of weights and activations.
  f8c::DType dtype = f8c::DType::BF16;
  std::string recipe = "delayed";

  std::int64_t width() const { return heads * headWidth; }
  std::int64_t hiddenWidth() const { return 3 * width(); }
  std::int64_t tokens() const { return sequences * length; }
};
