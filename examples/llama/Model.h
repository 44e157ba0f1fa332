#pragma once

#include "examples/llama/Attention.h"
#include "examples/llama/Modules.h"
#include "examples/llama/Text.h"
#include "examples/llama/Weights.h"

/// A Llama model: f8c's layers, with the trainer's attention and loss between and after them.
class Model {
public:
  Model(f8c::Context &context, const Config &config, const Modules &modules, Weights &weights);

  /// Returns memory options that describe this model's calls to a budget.
  static f8c::MemoryOptions memoryOptions(const Config &config, std::optional<std::size_t> budget);

  /// Returns the mean loss. Writes the gradients of `factor * loss`, or with `accumulate` adds
  /// them.
  float train(const Batch &batch, float factor, bool accumulate);
  /// Returns the mean loss. It keeps no tape, and changes no scaling state.
  float evaluate(const Batch &batch);

private:
  struct Block {
    f8c::Layer before, after;
    Attention attention;
    /// The arguments of the two layers. Their tapes borrow them, so each block has its own.
    f8c::Tensor x, mixed;
    f8c::Tape beforeTape = {}, afterTape = {};
  };

  f8c::Tensor makeTensor(std::int64_t rows, std::int64_t columns) const;
  void writeTokens(const Batch &batch) const;
  const f8c::Tensor &resultOf(const Block &block) const;
  /// Returns the summed loss. Writes the gradient of `factor * loss` to `dx`.
  float trainHead(const Batch &batch, float factor, bool accumulate);

  Config config;
  f8c::Device device;
  f8c::Layer embedding, head;
  std::vector<Block> blocks;
  f8c::Tensor oneHot, last;
  /// No tape borrows a result or a gradient, so all blocks share these.
  f8c::Tensor qkv, dQkv, dMixed, dx, dy;
  /// The logits of one chunk of tokens.
  f8c::Tensor logits;
};
