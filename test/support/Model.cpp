#include "test/support/Model.h"

#include "compiler/driver/Compile.h"
#include "lib/io/Safetensors.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <regex>

namespace f8c::test {

Module compileForDevice(const std::string &text, const CompileOptions &options) {
  return compile(ModelText{text}, {testDevice().target()}, options);
}

std::string linearText(std::int64_t k, std::int64_t n, const std::string &recipe, DType type) {
  return fmt::format(R"(
    !x = tensor<?x{0}x{2}>
    !w = tensor<{1}x{0}x{2}>
    !b = tensor<{1}x{2}>
    !y = tensor<?x{1}x{2}>
    func.func @linear(%x: !x {{f8.name = "x"}}) -> (!y {{f8.name = "y"}}) {{
      %w = f8.param "w" : !w
      %b = f8.param "b" : !b
      %y = f8.linear %x, %w, %b {{recipe = #f8.recipe<{3}>}} : (!x, !w, !b) -> !y
      return %y : !y
    }})",
                     k, n, nameOf(type), recipe);
}

std::string withTransposedWeights(const std::string &text) {
  return std::regex_replace(
      std::regex_replace(text, std::regex(R"((!w\d? = tensor<)(\d+)x(\d+))"), "$1$3x$2"),
      std::regex(R"(\{recipe)"), "{transposed, recipe");
}

Arrays linearInputs(std::int64_t m, std::int64_t k, std::int64_t n, unsigned seed, DType type) {
  return {{"x", randomArray({m, k}, seed * 4, 1, type)},
          {"w", randomArray({n, k}, (seed * 4) + 1, 0.1F, type)},
          {"b", randomArray({n}, (seed * 4) + 2, 1, type)},
          {"y.grad", randomArray({m, n}, (seed * 4) + 3, 0.01F, type)}};
}

std::string quantizeText(std::int64_t columns, DType from, DType to, const std::string &keys) {
  return fmt::format(R"(
    !x = tensor<?x{0}x{1}>
    !q = tensor<?x{0}x{2}>
    func.func @quantize(%x: !x {{f8.name = "x"}})
        -> (!q {{f8.name = "q"}}, tensor<f32> {{f8.name = "scale"}}) {{
      %q, %scale = f8.quantize %x {{cast = #f8.cast<dtype = {2}{3}>}} : (!x) -> (!q, tensor<f32>)
      return %q, %scale : !q, tensor<f32>
    }})",
                     columns, nameOf(from), nameOf(to), keys.empty() ? "" : ", " + keys);
}

Tensor toDevice(const Device &device, DType type, const Array &array) {
  Tensor tensor(device, type, array.shape);
  if (sizeOf(type) > 1) {
    tensor.write(array.values);
    return tensor;
  }
  std::map<unsigned, std::byte> codes;
  for (unsigned code = 0; code < 256; ++code)
    codes[std::bit_cast<unsigned>(decodeReference(type, code))] = static_cast<std::byte>(code);
  std::vector<std::byte> bytes;
  for (const float value : array.values)
    bytes.push_back(std::isnan(value) ? std::byte{0x7F} : codes.at(std::bit_cast<unsigned>(value)));
  tensor.writeBytes(bytes);
  return tensor;
}

Arrays Model::flip(Arrays arrays) const {
  for (const std::string &name : transposed)
    if (const auto found = arrays.find(name); found != arrays.end()) {
      const auto [shape, values] = found->second;
      found->second.shape = {shape[1], shape[0]};
      for (std::int64_t i = 0; i < shape.elements(); ++i)
        found->second.values[(i % shape[1] * shape[0]) + (i / shape[1])] = values[i];
    }
  return arrays;
}

Arrays Model::run(const Arrays &inputs, bool isTraining) {
  std::vector<Tensor> alive;
  std::map<std::string, Tensor> outputs;
  auto input = [&](const std::string &name, DType type) -> TensorView {
    return alive.emplace_back(toDevice(tensorDevice, type, inputs.at(name)));
  };
  auto output = [&](const std::string &name, DType type, const Shape &shape) -> TensorView {
    return outputs.emplace(name, Tensor(tensorDevice, type, shape)).first->second;
  };
  auto gradient = [&](const TensorInfo &info) {
    return isTraining && info.gradient && !unwanted.contains(info.name)
               ? output(info.name + ".grad", *info.gradient, inputs.at(info.name).shape)
               : TensorView();
  };

  std::vector<Parameter> parameters;
  for (const TensorInfo &info : module.parameters())
    parameters.push_back({info.name, input(info.name, info.dtype), gradient(info)});
  if (!layer)
    layer.emplace(context, "layer", module, parameters);
  for (const Parameter &parameter : parameters)
    layer->bind(parameter);

  std::vector<TensorView> arguments, results, incoming;
  std::vector<Gradient> outgoing;
  std::vector<Shape> shapes;
  for (const TensorInfo &info : module.arguments()) {
    shapes.push_back(arguments.emplace_back(input(info.name, info.dtype)).shape);
    outgoing.emplace_back(gradient(info));
  }
  const std::vector<Tensor> given(alive.end() - std::ssize(arguments), alive.end());
  for (const TensorInfo &info : module.results()) {
    results.push_back(output(info.name, info.dtype, module.resultShapes(shapes)[results.size()]));
    const std::string name = info.name + ".grad";
    incoming.push_back(info.gradient && inputs.contains(name) ? input(name, *info.gradient)
                                                              : TensorView());
  }
  if (isTraining) {
    Tape tape = layer->forward(arguments, results);
    if (betweenCalls)
      betweenCalls(*layer, tape, given);
    layer->backward(std::move(tape), incoming, outgoing);
    context.finishGradients();
  } else {
    layer->infer(arguments, results);
  }

  Arrays arrays;
  for (const auto &[name, tensor] : outputs)
    arrays[name] = {tensor.view().shape, tensor.read()};
  return arrays;
}

Arrays Model::step(const Arrays &inputs) {
  Arrays outputs = microBatch(inputs);
  context.endStep();
  return outputs;
}

Arrays stateOf(const Context &context, Stream stream) {
  const std::filesystem::path path = scratchFolder() / "state";
  context.saveState(path, {stream});
  const SafetensorsFile file(path);
  Arrays arrays;
  for (const auto &[name, tensor] : file.tensors) {
    arrays[name] = filledArray(tensor.shape(), 0);
    std::memcpy(arrays[name].values.data(), tensor.bytes.data(), tensor.bytes.size());
  }
  return arrays;
}

std::filesystem::path scratchFolder() {
  static int count = 0;
  static const struct Root {
    std::filesystem::path path = testing::TempDir() + fmt::format("f8c-test-{}", getpid());
    ~Root() { std::filesystem::remove_all(path); }
  } root;
  std::filesystem::path folder = root.path / std::to_string(count++);
  std::filesystem::create_directories(folder);
  return folder;
}

testing::AssertionResult sameBits(const Values &got, const Values &want) {
  if (got.size() != want.size())
    return testing::AssertionFailure() << got.size() << " values instead of " << want.size();
  for (std::size_t i = 0; i < got.size(); ++i)
    if (std::isnan(want[i]) ? !std::isnan(got[i])
                            : std::bit_cast<unsigned>(got[i]) != std::bit_cast<unsigned>(want[i]))
      return testing::AssertionFailure()
             << fmt::format("element {} is {} instead of {}", i, got[i], want[i]);
  return testing::AssertionSuccess();
}

testing::AssertionResult sameBits(const Arrays &got, const Arrays &want) {
  if (got.size() != want.size())
    return testing::AssertionFailure() << got.size() << " tensors instead of " << want.size();
  for (const auto &[name, array] : want) {
    if (!got.contains(name))
      return testing::AssertionFailure() << name << " is missing";
    if (testing::AssertionResult same = sameBits(got.at(name).values, array.values); !same)
      return same << " in " << name;
  }
  return testing::AssertionSuccess();
}

} // namespace f8c::test
