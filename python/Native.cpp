/// The part of the C++ API that the Python package uses. f8c/_native.pyi has its types.

#include "f8c/DLPack.h"
#include "f8c/f8c.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <bit>

namespace nb = nanobind;
using namespace f8c;

namespace {

using Released = nb::call_guard<nb::gil_scoped_release>;

/// The capsule stays the owner.
const DLTensor &tensorIn(nb::handle capsule) {
  const void *managed = PyCapsule_GetPointer(capsule.ptr(), "dltensor");
  if (!managed)
    throw nb::python_error();
  return static_cast<const DLManagedTensor *>(managed)->dl_tensor;
}

TensorView viewOfCapsule(nb::handle capsule) {
  return capsule.is_none() ? TensorView() : viewOf(tensorIn(capsule));
}

template <typename View = TensorView>
std::vector<View> viewsOf(const nb::list &capsules) {
  std::vector<View> views;
  for (const nb::handle capsule : capsules)
    views.emplace_back(viewOfCapsule(capsule));
  return views;
}

std::span<std::byte> bytesOf(nb::handle capsule) {
  const DLTensor &tensor = tensorIn(capsule);
  if (tensor.dtype.bits != 8 || tensor.ndim != 1 ||
      (tensor.strides && tensor.shape[0] > 1 && tensor.strides[0] != 1))
    throw Error("expected a tape as it was saved, which is a packed vector of bytes");
  return {static_cast<std::byte *>(tensor.data) + tensor.byte_offset,
          static_cast<std::size_t>(tensor.shape[0])};
}

Shape shapeOf(const std::vector<std::int64_t> &sizes) {
  Shape shape;
  for (const std::int64_t size : sizes)
    shape.append(size);
  return shape;
}

Stream streamAt(std::uintptr_t address) { return std::bit_cast<Stream>(address); }

/// Calls `work` with the options of a call, and lets other Python threads run meanwhile.
template <typename Work>
void call(std::uintptr_t stream, FunctionState *state, const nb::callable &lend, Work work) {
  nb::object lent;
  const FunctionOptions options{streamAt(stream), state, [&](std::size_t bytes) {
                                  const nb::gil_scoped_acquire acquired;
                                  lent = lend(bytes);
                                  return bytesOf(lent).data();
                                }};
  const nb::gil_scoped_release released;
  work(options);
}

void bindBuilder(nb::module_ &module) {
  using Value = ModelValue;
  using Optional = std::optional<ModelValue>;
  using Sizes = const std::vector<std::int64_t> &;
  using Text = const std::string &;
  const nb::class_<Value> value(module, "Value");
  nb::class_<ModelBuilder>(module, "Builder")
      .def(nb::init<Text>())
      .def("argument",
           [](ModelBuilder &self, Text name, DType dtype, Sizes shape, bool frozen) {
             return self.argument(name, dtype, shapeOf(shape), {frozen});
           })
      .def("parameter",
           [](ModelBuilder &self, Text name, DType dtype, Sizes shape, bool frozen) {
             return self.parameter(name, dtype, shapeOf(shape), {frozen});
           })
      .def("result", &ModelBuilder::result)
      .def("linear",
           [](ModelBuilder &self, Value x, Value weight, Optional bias, Text recipe,
              bool transposed) {
             return self.linear(x, weight, {bias.value_or(Value()), recipe, {}, transposed});
           })
      .def("rms_norm", [](ModelBuilder &self, Value x, double eps,
                          Optional gain) { return self.rmsNorm(x, eps, {gain.value_or(Value())}); })
      .def("layer_norm",
           [](ModelBuilder &self, Value x, double eps, Optional gain, Optional shift) {
             return self.layerNorm(x, eps, {gain.value_or(Value()), shift.value_or(Value())});
           })
      .def("gelu", [](ModelBuilder &self, Value x,
                      bool tanh) { return self.gelu(x, tanh ? Gelu::Tanh : Gelu::Exact); })
      .def("elementwise", &ModelBuilder::elementwise)
      .def("compare", &ModelBuilder::compare)
      .def("convert", &ModelBuilder::convert)
      .def("broadcast", &ModelBuilder::broadcast)
      .def("constant", &ModelBuilder::constant)
      .def("split", &ModelBuilder::split)
      .def("text", [](const ModelBuilder &self) { return self.text().text; });
}

void bindState(nb::module_ &module) {
  nb::class_<FunctionState>(module, "State")
      .def(nb::init<>())
      .def("end_step",
           [](FunctionState &self, std::uintptr_t stream, std::optional<nb::capsule> discardIf) {
             const TensorView flag = discardIf ? viewOfCapsule(*discardIf) : TensorView();
             const nb::gil_scoped_release released;
             self.endStep({.stream = streamAt(stream), .discardIf = flag});
           })
      .def("save",
           [](const FunctionState &self, std::uintptr_t stream) {
             const std::string bytes = self.saveToBytes({streamAt(stream)});
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("load", [](FunctionState &self, const nb::bytes &bytes, std::uintptr_t stream) {
        self.loadFromBytes({bytes.c_str(), bytes.size()}, {streamAt(stream)});
      });
}

void bindFunction(nb::module_ &module) {
  using Capsules = const nb::list &;
  using State = std::optional<FunctionState *>;
  nb::class_<Function>(module, "Function")
      .def(
          "__init__",
          [](Function *self, const Device &device, const std::string &text, Checkpoint policy,
             WeightCasts weightCasts) {
            new (self) Function(device, compile(ModelText{text}, device), policy, weightCasts);
          },
          Released())
      .def_prop_ro("fixed_bytes", [](const Function &self) { return self.tapeSize().fixedBytes; })
      .def_prop_ro("bytes_per_token",
                   [](const Function &self) { return self.tapeSize().bytesPerToken; })
      .def_prop_ro("has_state", &Function::hasState)
      .def("needs_argument", &Function::needsArgument)
      .def("forward",
           [](const Function &self, Capsules arguments, Capsules parameters, Capsules results,
              std::optional<nb::capsule> tape, std::uintptr_t stream, State state,
              const nb::callable &lend) {
             const auto inputs = viewsOf(arguments), weights = viewsOf(parameters),
                        outputs = viewsOf(results);
             const auto bytes = tape ? std::optional(bytesOf(*tape)) : std::nullopt;
             call(stream, state.value_or(nullptr), lend, [&](const FunctionOptions &options) {
               if (bytes)
                 self.forward(inputs, weights, outputs, *bytes, options);
               else
                 self.infer(inputs, weights, outputs, options);
             });
           })
      .def("backward",
           [](const Function &self, Capsules arguments, Capsules parameters,
              const nb::capsule &tape, Capsules ofResults, Capsules ofArguments,
              Capsules ofParameters, std::uintptr_t stream, State state, const nb::callable &lend) {
             const auto inputs = viewsOf(arguments), weights = viewsOf(parameters),
                        incoming = viewsOf(ofResults);
             const auto ofInputs = viewsOf<Gradient>(ofArguments),
                        ofWeights = viewsOf<Gradient>(ofParameters);
             const std::span<std::byte> bytes = bytesOf(tape);
             call(stream, state.value_or(nullptr), lend, [&](const FunctionOptions &options) {
               self.backward(inputs, weights, bytes, incoming, ofInputs, ofWeights, options);
             });
           });
}

} // namespace

NB_MODULE(_native, module) {
  // Caches of the package hold functions until the process ends.
  nb::set_leak_warnings(false);
  nb::exception<Error>(module, "Error", PyExc_RuntimeError).attr("__module__") = "f8c";
  nb::enum_<DType>(module, "DType")
      .value("float32", DType::F32)
      .value("float16", DType::F16)
      .value("bfloat16", DType::BF16);
  nb::enum_<Checkpoint>(module, "Checkpoint")
      .value("none", Checkpoint::None)
      .value("selective", Checkpoint::Selective)
      .value("amax", Checkpoint::Amax)
      .value("full", Checkpoint::Full);
  nb::enum_<WeightCasts>(module, "WeightCasts")
      .value("keep", WeightCasts::Keep)
      .value("recompute", WeightCasts::Recompute);
  nb::class_<Device>(module, "Device")
      .def_static("cpu", &Device::cpu)
      .def_static("cuda", &Device::cuda, Released())
      .def_prop_ro("fallbacks", &Device::fallbacks);
  module.def("check_recipe", &checkRecipe);
  bindBuilder(module);
  bindState(module);
  bindFunction(module);
}
