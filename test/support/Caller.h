#pragma once

#include "test/support/Model.h"

namespace f8c::test {

/// Calls a function with tensors by name, as `Model` does a layer.
struct Caller {
  Caller(const Module &module, Checkpoint policy = Checkpoint::None,
         WeightCasts weightCasts = WeightCasts::Keep)
      : Caller(module, FunctionSettings{.policy = policy, .weightCasts = weightCasts}) {}
  Caller(const Module &module, const FunctionSettings &settings)
      : module(module), function(device, module, settings) {}

  std::span<std::byte> dirtyMemory(std::size_t bytes) {
    const Tensor &tensor =
        alive.emplace_back(testDevice(), DType::F8E5M2, Shape{static_cast<std::int64_t>(bytes)});
    tensor.writeBytes(std::vector(bytes, std::byte{0xff}));
    return {static_cast<std::byte *>(tensor.view().data), bytes};
  }

  std::vector<TensorView> given(const std::vector<TensorInfo> &ports, const Arrays &inputs) {
    std::vector<TensorView> views;
    views.reserve(ports.size());
    for (const TensorInfo &info : ports)
      views.push_back(alive.emplace_back(toDevice(testDevice(), info.dtype, inputs.at(info.name))));
    return views;
  }

  /// Between the calls, the tape moves and the arguments that are not needed go.
  Arrays run(const Arrays &inputs, std::int64_t tokens, FunctionState *state, bool trains = true) {
    std::map<std::string, Tensor> outputs;
    auto output = [&](const std::string &name, DType type, const Shape &shape) -> TensorView {
      return outputs.emplace(name, Tensor(testDevice(), type, shape)).first->second;
    };
    std::vector<TensorView> arguments = given(module.arguments(), inputs), results, incoming;
    std::vector<TensorView> parameters = given(module.parameters(), inputs);
    for (std::size_t i = 0; i < parameters.size(); ++i)
      parameters[i] = function.takesCasts(i) ? TensorView() : parameters[i];
    std::vector<Shape> shapes(arguments.size());
    std::ranges::transform(arguments, shapes.begin(), &TensorView::shape);
    for (const TensorInfo &info : module.results()) {
      results.push_back(output(info.name, info.dtype, module.resultShapes(shapes)[results.size()]));
      const auto gradient = inputs.find(info.name + ".grad");
      incoming.push_back(
          info.gradient && gradient != inputs.end()
              ? alive.emplace_back(toDevice(testDevice(), *info.gradient, gradient->second))
              : TensorView());
    }
    FunctionOptions options{
        .state = state,
        .scratch = [&](std::size_t bytes) { return &dirtyMemory(bytes + 3)[3]; },
        .scopes = scopes,
        .casts = casts,
        .observer = observer.get()};
    auto gradients = [&](const std::vector<TensorInfo> &ports) {
      std::vector<Gradient> all(ports.size());
      for (std::size_t i = 0; const TensorInfo &info : ports)
        all[i++] = info.gradient
                       ? output(info.name + ".grad", *info.gradient, inputs.at(info.name).shape)
                       : TensorView();
      return all;
    };

    if (trains) {
      const auto [fixed, perToken] = function.tapeSize();
      const std::span<std::byte> first = dirtyMemory(fixed + (tokens * perToken));
      const Tensor tape = alive.back();
      function.forward(arguments, parameters, results, first, options);
      const std::span<std::byte> moved = dirtyMemory(first.size());
      alive.back().writeBytes(tape.readBytes());
      tape.writeBytes(std::vector(first.size(), std::byte{0xff}));
      for (std::size_t i = 0; i < arguments.size(); ++i)
        arguments[i].data = function.needsArgument(i) ? arguments[i].data : nullptr;
      for (std::size_t i = 0; i < parameters.size(); ++i)
        parameters[i].data = function.needsParameter(i) ? parameters[i].data : nullptr;
      if (betweenCalls)
        betweenCalls();
      options.casts = casts;
      function.backward(arguments, parameters, moved, incoming, gradients(module.arguments()),
                        gradients(module.parameters()), options);
    } else {
      function.infer(arguments, parameters, results, options);
    }
    Arrays arrays;
    for (const auto &[name, tensor] : outputs)
      arrays[name] = {tensor.shape(), tensor.read()};
    alive.clear();
    return arrays;
  }

  const std::shared_ptr<Counts> counts = std::make_shared<Counts>();
  const Device device = watchedDevice(counts);
  const Module module;
  Function function;
  std::vector<Tensor> alive;
  std::function<void()> betweenCalls;
  std::vector<ScopedState> scopes;
  /// `betweenCalls` may replace them.
  std::vector<CastViews> casts;
  std::shared_ptr<ReportRecorder::Call> observer;
};

} // namespace f8c::test
