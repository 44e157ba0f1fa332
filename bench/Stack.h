#pragma once

#include "f8c/f8c.h"
#include "tools/f8c/support/TensorSource.h"

namespace f8c::bench {

/// Layers in a row on random tensors, from one argument to one result like it.
class Stack {
public:
  /// `group` is null for whole weights.
  Stack(Context made, const Group *group, const Module &module, int depth, std::int64_t mostTokens)
      : context(std::move(made)) {
    if (module.arguments().size() != 1 || module.arguments().front().shape.rank() != 2)
      throw Error("expected a model with one argument, which is a matrix");
    const TensorInfo &x = module.arguments().front();
    for (int i = 0; i < 2 * (depth + 1); ++i)
      values.push_back(cli::randomTensor(context.device(), "x", x.dtype, {mostTokens, x.shape[1]}));
    for (int layer = 0; layer < depth; ++layer) {
      std::vector<Parameter> parameters;
      for (const TensorInfo &info : module.parameters()) {
        const Shape shape = group ? group->shardOf(info.shape).shape : info.shape;
        auto make = [&]() -> TensorView {
          return weights.emplace_back(
              cli::randomTensor(context.device(), info.name, info.dtype, shape, 0.03F));
        };
        parameters.push_back({info.name, make(), make()});
      }
      layers.emplace_back(context, std::to_string(layer), module, parameters);
    }
  }

  void microBatch(std::int64_t tokens, bool accumulate = false) {
    auto value = [&](std::size_t index) { return slice(values[index], 0, 0, tokens); };
    for (std::size_t i = 0; i < layers.size(); ++i)
      tapes.push_back(layers[i].forward({value(2 * i)}, {value((2 * i) + 2)}));
    for (std::size_t i = layers.size(); i-- > 0; tapes.pop_back())
      layers[i].backward(std::move(tapes.back()), {value((2 * i) + 3)}, {value((2 * i) + 1)},
                         {.accumulate = accumulate});
  }

  /// It waits for the device.
  void step(std::int64_t tokens, int microBatches = 1) {
    for (int batch = 0; batch < microBatches; ++batch)
      microBatch(tokens, batch > 0);
    context.finishGradients();
    context.endStep();
    context.device().synchronize();
  }

  Context context;

private:
  /// Each layer's input and its gradient, and then the same of the output.
  std::vector<Tensor> values, weights;
  std::vector<Layer> layers;
  std::vector<Tape> tapes;
};

} // namespace f8c::bench
