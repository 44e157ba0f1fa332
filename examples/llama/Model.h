#pragma once

#include "examples/llama/Corpus.h"
#include "examples/llama/Embedding.h"
#include "examples/llama/kernels/Attention.h"

/// A Llama model: f8c's layers, with the trainer's embedding before them and its attention between
/// them. No call copies to or from the host, or waits for the device.
class Model {
public:
  Model(f8c::Context &context, const Architecture &shape, const Compute &compute, Weights &weights,
        const Launcher &launch);

  /// Writes `loss`, and the gradients of `lossScale * loss`. With `accumulate`, adds to those.
  void train(const MicroBatch &batch, const f8c::TensorView &lossScale, bool accumulate,
             f8c::Stream stream);
  /// Writes `loss`. It keeps no tape, and changes no scaling state.
  void evaluate(const MicroBatch &batch);

private:
  struct Block {
    f8c::Layer before, after;
    /// Backward reads these, so each block has its own.
    f8c::Tensor x, q, k, v, mixed, logSumExp;
    f8c::Tape beforeTape = {}, afterTape = {};
  };

  /// Returns an f32 tensor with a row of this shape for each token.
  f8c::Tensor perToken(std::initializer_list<std::int64_t> row) const;
  void writeAngles() const;
  const f8c::Tensor &resultOf(const Block &block) const;
  Attention attentionOf(const Block &block) const;
  void attend(const Block &block, f8c::Stream stream) const;
  void attendBackward(const Block &block, f8c::Stream stream) const;

  const Architecture &shape;
  const Compute &compute;
  const Launcher &launch;
  f8c::Device device;
  std::vector<Block> blocks;
  f8c::Layer head;
  f8c::Tensor cos, sin, last;
  /// No tape borrows a gradient, so all blocks share these.
  f8c::Tensor dx, dy, dMixed, dq, dk, dv, delta;

public:
  Embedding embedding;
  /// The mean loss of the latest micro-batch.
  const f8c::Tensor loss;
};
