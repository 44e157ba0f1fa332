#include "f8c/f8c.h"
#include "lib/Artifact.h"
#include "lib/Fail.h"
#include "lib/Shape.h"
#include "tools/f8c/Commands.h"
#include "tools/f8c/TensorSource.h"

#include <cmath>
#include <deque>

namespace f8c::cli {
namespace {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

std::string gradientName(const TensorInfo &info) { return info.name + ".grad"; }

/// One step of a module on the tensors of a source, which it keeps alive.
class Step {
public:
  Step(Context &context, const Module &module, TensorSource &source)
      : context(context), module(module), source(source),
        isTraining(std::ranges::any_of(module.results(), [&](const TensorInfo &result) {
          return source.has(gradientName(result));
        })) {}

  /// Makes the layer, and with it the scaling state.
  Layer prepare() {
    std::vector<Shape> shapes;
    for (const TensorInfo &info : module.arguments()) {
      arguments.push_back(input(info.name, info.dtype, info.shape));
      shapes.push_back(arguments.back().shape);
    }
    const std::vector<Shape> resultShapes = module.resultShapes(shapes);
    for (const TensorInfo &info : module.results()) {
      const Shape &shape = resultShapes[results.size()];
      results.push_back(output(info.name, info.dtype, shape));
      const bool isGiven = info.gradient && source.has(gradientName(info));
      resultGradients.push_back(isGiven ? input(gradientName(info), *info.gradient, shape)
                                        : TensorView());
    }
    for (const TensorInfo &info : module.arguments())
      argumentGradients.push_back(gradient(info, shapes[argumentGradients.size()]));
    std::vector<Parameter> parameters;
    for (const TensorInfo &info : module.parameters())
      parameters.push_back(
          {info.name, input(info.name, info.dtype, info.shape), gradient(info, info.shape)});
    return {context, module.name(), module, parameters};
  }

  const NamedTensors &run(Layer &layer) {
    if (isTraining) {
      layer.backward(layer.forward(arguments, results), resultGradients, argumentGradients);
      context.endStep();
    } else {
      layer.infer(arguments, results);
    }
    return outputs;
  }

  std::string_view kind() const { return isTraining ? "one training step" : "inference"; }

private:
  TensorView input(const std::string &name, DType dtype, const Shape &shape) {
    return inputs.emplace_back(source.get(context.device(), name, dtype, shape));
  }
  TensorView output(const std::string &name, DType dtype, const Shape &shape) {
    return outputs.emplace_back(name, Tensor(context.device(), dtype, shape)).second;
  }
  Gradient gradient(const TensorInfo &info, const Shape &shape) {
    return isTraining && info.gradient ? output(gradientName(info), *info.gradient, shape)
                                       : TensorView();
  }

  Context &context;
  const Module &module;
  TensorSource &source;
  const bool isTraining;
  std::vector<Tensor> inputs;
  NamedTensors outputs;
  std::vector<TensorView> arguments, results, resultGradients;
  std::vector<Gradient> argumentGradients;
};

void save(const NamedTensors &tensors, const std::string &path) {
  Safetensors file;
  std::deque<std::vector<std::byte>> borrowed;
  for (const auto &[name, tensor] : tensors) {
    const std::vector<std::byte> &bytes = borrowed.emplace_back(tensor.readBytes());
    file.tensors[name] =
        StoredTensor::of(tensor.view().dtype, tensor.view().shape,
                         {reinterpret_cast<const char *>(bytes.data()), bytes.size()});
  }
  file.save(path);
}

void summarize(const NamedTensors &tensors) {
  std::size_t width = std::string_view("tensor").size();
  for (const auto &[name, tensor] : tensors)
    width = std::max(width, name.size());
  fmt::print("{:{}}  {:8}  {:18}  {:>10}  {:>10}\n", "tensor", width, "type", "shape", "rms",
             "amax");
  for (const auto &[name, tensor] : tensors) {
    const std::vector<float> values = tensor.read();
    double squares = 0;
    float amax = 0;
    for (float value : values) {
      squares += static_cast<double>(value) * value;
      amax = std::isnan(value) ? value : std::max(amax, std::abs(value));
    }
    fmt::print("{:{}}  {:8}  {:18}  {:10.4g}  {:10.4g}\n", name, width, nameOf(tensor.view().dtype),
               toString(tensor.view().shape),
               std::sqrt(squares / std::max(static_cast<double>(values.size()), 1.0)), amax);
  }
}

} // namespace

void RunCommand::run(const Device &device) const {
  for (const std::string &input : inputs)
    refuseToReplace(input, {output, saveState});
  refuseToReplace(model, {output, saveState});
  refuseToReplace(loadState, {output});
  refuseToReplace(output, {saveState});

  const Module module = isArtifact(model) ? Module::load(model) : compile(model, device, options);
  FileSource files(inputs);
  RandomSource random(tokens);
  Context context(device);
  Step step(context, module, inputs.empty() ? static_cast<TensorSource &>(random) : files);
  Layer layer = step.prepare();
  if (!loadState.empty())
    context.loadState(loadState);
  const NamedTensors &outputs = step.run(layer);

  if (inputs.empty() || output.empty()) {
    fmt::print("{}: {} on {}{}\n", module.name(), step.kind(), device.target(),
               inputs.empty() ? ", with random inputs" : "");
    summarize(outputs);
  }
  // The state goes last, so that a step whose output was lost can be run again.
  if (!output.empty())
    save(outputs, output);
  if (!saveState.empty())
    context.saveState(saveState);
}

} // namespace f8c::cli
