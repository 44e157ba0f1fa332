#pragma once

#include "examples/llama/Config.h"
#include "f8c/Device.h"
#include "f8c/Module.h"

/// The parts of a Llama model that f8c runs. Each is compiled once, however many layers use it.
struct Modules {
  Modules(const Config &config, const f8c::Device &device);

  /// (one-hot tokens) -> (x)
  f8c::Module embedding;
  /// (x) -> (q, k, v)
  f8c::Module beforeAttention;
  /// (attention's output, x) -> (the next layer's x)
  f8c::Module afterAttention;
  /// (x) -> (logits)
  f8c::Module head;
};
