#pragma once

#include "examples/llama/Launcher.h"
#include "examples/llama/Modules.h"
#include "examples/llama/Weights.h"
#include "examples/llama/kernels/Embedding.h"

/// The token embedding. Its kernels need the whole table, so with several ranks a layer of f8c's
/// gathers that once in a step, and reduces its gradient.
class Embedding {
public:
  Embedding(f8c::Context &context, const Architecture &shape, Weights &weights,
            const Launcher &launch)
      : launch(launch), width(shape.width), isTied(shape.isTied),
        weight(weights.get(embeddingName, {shape.vocabulary, shape.width})), table(weight.value),
        gradient(weight.gradient) {
    if (!weights.job.isShared())
      return;
    const f8c::Module module = f8c::compile(buildTable(shape), context.device());
    gatherer.emplace(context, module.name(), module, weights.bind(module));
    table = {context.device(), f8c::DType::F32, weight.whole};
    gradient = {context.device(), f8c::DType::F32, weight.whole};
  }

  void beginEvaluation() {
    if (gatherer)
      gatherer->infer({}, {table});
  }

  void beginStep(f8c::Stream stream) {
    if (gatherer)
      tape = gatherer->forward({}, {table}, {stream});
    // On one rank, a tied head overwrites the gradient before `backward` adds to it.
    if (gatherer || !isTied)
      launch(Zero{dataOf(gradient)}, gradient.shape().elements(), stream);
  }

  void forward(const f8c::TensorView &tokens, const f8c::Tensor &x, f8c::Stream stream) const {
    launch(Embed{dataOf<int>(tokens), dataOf(table), dataOf(x), width}, x.shape().elements(),
           stream);
  }

  void backward(const f8c::TensorView &tokens, const f8c::Tensor &dx, f8c::Stream stream) const {
    launch(EmbedGradient{dataOf<int>(tokens), dataOf(dx), dataOf(gradient), tokens.shape[0], width},
           EmbedGradient::buckets * width, stream);
  }

  /// If the head is tied, f8c adds this gradient to the head's.
  void endStep(f8c::Stream stream) {
    if (gatherer)
      gatherer->backward(std::move(tape), {gradient}, {}, {stream});
  }

  /// This rank's shard of the gradient.
  const f8c::TensorView &ownGradient() const { return weight.gradient; }

private:
  const Launcher &launch;
  std::int64_t width;
  bool isTied;
  const Weight &weight;
  /// The whole table and its gradient. On one rank, they are the weight's own tensors.
  f8c::Tensor table, gradient;
  std::optional<f8c::Layer> gatherer;
  f8c::Tape tape;
};
