/// Bindings for building a model, and for listing the work of its training step.

#include "python/Native.h"

namespace f8c::python {
namespace {

void bindBuilder(nb::module_ &module) {
  using Value = ModelValue;
  using Optional = std::optional<ModelValue>;
  using Sizes = const std::vector<std::int64_t> &;
  using Text = const std::string &;
  const nb::class_<Value> valueClass(module, "Value");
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
      .def(
          "result",
          [](ModelBuilder &self, Text name, Value value, bool frozen) {
            self.result(name, value, {frozen});
          },
          nb::arg("name"), nb::arg("value"), nb::arg("frozen") = false)
      .def("linear",
           [](ModelBuilder &self, Value x, Value weight, Optional bias, Text recipe,
              bool transposed) {
             return self.linear(x, weight, {bias.value_or(Value()), recipe, {}, transposed});
           })
      .def("grouped_linear",
           [](ModelBuilder &self, Value x, Value weight, Value ends, Optional bias, Text recipe,
              bool transposed) {
             return self.groupedLinear(x, weight, ends,
                                       {bias.value_or(Value()), recipe, {}, transposed});
           })
      .def("linear_cross_entropy",
           [](ModelBuilder &self, Value x, Value weight, Value labels, Text recipe,
              std::int64_t ignoreIndex, bool isMean, double softCap) {
             return self.linearCrossEntropy(x, weight, labels,
                                            {.recipe = recipe,
                                             .ignoreIndex = ignoreIndex,
                                             .reduction = isMean ? Reduction::Mean : Reduction::Sum,
                                             .softCap = softCap});
           })
      .def("route",
           [](ModelBuilder &self, Value choices, std::int64_t experts) {
             const Routing routing = self.route(choices, experts, {.allowNone = true});
             return nb::make_tuple(routing.ends, routing.order);
           })
      .def("dispatch", &ModelBuilder::dispatch)
      .def("combine", &ModelBuilder::combine)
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
      .def("concat", &ModelBuilder::concat)
      .def("reshape",
           [](ModelBuilder &self, Value x, Sizes shape) { return self.reshape(x, shapeOf(shape)); })
      .def("quantize",
           [](ModelBuilder &self, Value x, Text cast, Optional amax, Text name) {
             const Quantized result =
                 self.quantize(x, cast, {.amax = amax.value_or(Value()), .name = name});
             return nb::make_tuple(result.values, result.scale);
           })
      .def("dequantize",
           [](ModelBuilder &self, Value values, Value scale, DType dtype, bool powerOfTwo) {
             return self.dequantize(values, scale, {.dtype = dtype, .powerOfTwo = powerOfTwo});
           })
      .def("text", [](const ModelBuilder &self) { return self.text().text; });
}

} // namespace

void bindCompiler(nb::module_ &module) {
  bindBuilder(module);
  module.def("check_recipe", &checkRecipe);
  nb::class_<CastInfo>(module, "CastInfo")
      .def_ro("text", &CastInfo::text)
      .def_ro("dtype", &CastInfo::dtype)
      .def_ro("block_rows", &CastInfo::blockRows)
      .def_ro("block_columns", &CastInfo::blockColumns)
      .def_ro("power_of_two", &CastInfo::powerOfTwo);
  module.def("cast_of", &castOf);
  nb::class_<StepInfo>(module, "Step")
      .def_ro("phase", &StepInfo::phase)
      .def_ro("kind", &StepInfo::kind)
      .def_ro("name", &StepInfo::name)
      .def_ro("bytes", &StepInfo::bytes)
      .def_ro("flops", &StepInfo::flops)
      .def_ro("ops", &StepInfo::ops);
  module.def(
      "explain",
      [](const std::string &text, const std::string &target, std::int64_t tokens) {
        return listSteps(ModelText{text}, target, tokens);
      },
      nb::arg("text"), nb::arg("target"), nb::arg("tokens"), Released());
}

} // namespace f8c::python
