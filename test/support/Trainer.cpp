#include "test/support/Trainer.h"

#include "runtime/hal/Backend.h"

namespace f8c::test {

Trainer::Trainer(const ContextOptions &options) : context(device, options) {
  auto blank = [&](const Shape &shape) { return Tensor(device, DType::BF16, shape); };
  auto three = [&] {
    return std::vector{blank({rows, width}), blank({rows, width}), blank({rows, width})};
  };
  for (int i = 0; i < 2; ++i) {
    weights.push_back(
        {blank({width, width}), blank({width}), blank({width, width}), blank({width})});
    batches.push_back({three(), three()});
    layers.emplace_back(context, fmt::format("layer{}", i), module, parametersOf(i));
  }
}

std::vector<Parameter> Trainer::parametersOf(int layer) const {
  const Weights &own = weights[layer];
  return {{"w", own.w, own.dw.view()}, {"b", own.b, own.db.view()}};
}

void Trainer::load(unsigned number) {
  backendOf(device).synchronizeAllStreams();
  unsigned seed = number * 8;
  const auto spread = static_cast<float>(1 + (number * 7 % 5) + number);
  auto fill = [&](const Tensor &tensor) {
    tensor.write(randomArray(tensor.view().shape, seed++, spread).values);
  };
  for (int i = 0; i < 2; ++i)
    for (const Tensor &tensor :
         {weights[i].w, weights[i].b, batches[i].values.front(), batches[i].gradients.back()})
      fill(tensor);
}

Tape Trainer::forward(int layer, int batch, Stream stream) {
  const std::vector<Tensor> &values = batches[batch].values;
  return layers[layer].forward({slice(values[layer], 0, 0, tokens)},
                               {slice(values[layer + 1], 0, 0, tokens)}, {stream});
}

void Trainer::backward(int layer, int batch, Tape tape, Stream stream) {
  const std::vector<Tensor> &gradients = batches[batch].gradients;
  layers[layer].backward(std::move(tape), {slice(gradients[layer + 1], 0, 0, tokens)},
                         {slice(gradients[layer], 0, 0, tokens)},
                         {.stream = stream, .accumulate = batch > 0});
}

void Trainer::microBatches(Stream stream) {
  for (int batch = 0; batch < 2; ++batch) {
    Tape first = forward(0, batch, stream);
    backward(1, batch, forward(1, batch, stream), stream);
    backward(0, batch, std::move(first), stream);
  }
}

void Trainer::step(Stream stream) {
  microBatches(stream);
  context.endStep({stream});
}

Arrays Trainer::outcome() const {
  backendOf(device).synchronizeAllStreams();
  Arrays arrays = stateOf(context);
  auto add = [&](std::string_view kind, int i, const std::vector<Tensor> &tensors) {
    for (std::size_t j = 0; j < tensors.size(); ++j)
      arrays[fmt::format("{} {}.{}", kind, i, j)] = {tensors[j].view().shape, tensors[j].read()};
  };
  for (int i = 0; i < 2; ++i) {
    add("parameter gradient", i, {weights[i].dw, weights[i].db});
    add("activation", i, batches[i].values);
    add("gradient", i, batches[i].gradients);
  }
  return arrays;
}

} // namespace f8c::test
