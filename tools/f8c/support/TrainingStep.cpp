#include "tools/f8c/support/TrainingStep.h"

#include <algorithm>

namespace f8c::cli {
namespace {

std::string gradientName(const TensorInfo &info) { return info.name + ".grad"; }

} // namespace

TrainingStep::TrainingStep(Context &context, const Module &module, TensorSource &source,
                           const MemoryOptions &memory)
    : context(context), source(source),
      isTraining(std::ranges::any_of(module.results(), [&](const TensorInfo &result) {
        return source.has(gradientName(result));
      })) {
  std::vector<Shape> shapes;
  for (const TensorInfo &info : module.arguments()) {
    arguments.push_back(input(info.name, info.dtype, info.shape));
    shapes.push_back(arguments.back().shape);
  }
  const std::vector<Shape> resultShapes = module.resultShapes(shapes);
  for (const TensorInfo &info : module.results()) {
    const Shape &shape = resultShapes[results.size()];
    results.push_back(output(info.name, info.dtype, shape));
    resultGradients.push_back(resultGradient(info, shape));
  }
  for (const TensorInfo &info : module.arguments())
    argumentGradients.push_back(gradient(info, shapes[argumentGradients.size()]));
  std::vector<Parameter> parameters;
  for (const TensorInfo &info : module.parameters()) {
    const TensorView value = input(info.name, info.dtype, info.shape);
    parameters.push_back({info.name, value, gradient(info, value.shape)});
  }
  layer = std::make_unique<Layer>(context, module.name(), module, parameters);
  context.setMemoryOptions(memory);
}

void TrainingStep::run(Stream stream) {
  if (!isTraining)
    return layer->infer(arguments, results, {stream});
  layer->backward(layer->forward(arguments, results, {stream}), resultGradients, argumentGradients,
                  {stream});
  context.finishGradients({stream});
  context.endStep({stream});
}

TensorView TrainingStep::input(const std::string &name, DType dtype, const Shape &shape) {
  return inputs.emplace_back(source.get(context.device(), name, dtype, shape));
}

// A missing gradient is passed as explicit zeros. For an absent view f8c would allocate them, out
// of the memory budget.
TensorView TrainingStep::resultGradient(const TensorInfo &info, const Shape &shape) {
  if (!isTraining || !info.gradient)
    return {};
  if (source.has(gradientName(info)))
    return input(gradientName(info), *info.gradient, shape);
  const Tensor &zeros = inputs.emplace_back(context.device(), *info.gradient, shape);
  zeros.write(std::vector<float>(shape.elements()));
  return zeros;
}

TensorView TrainingStep::output(const std::string &name, DType dtype, const Shape &shape) {
  return written.emplace_back(name, Tensor(context.device(), dtype, shape)).second;
}

Gradient TrainingStep::gradient(const TensorInfo &info, const Shape &shape) {
  return isTraining && info.gradient ? output(gradientName(info), *info.gradient, shape)
                                     : TensorView();
}

} // namespace f8c::cli
