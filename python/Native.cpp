#include "python/Native.h"

using namespace f8c;
using namespace f8c::python;

namespace {

void bindFunction(nb::module_ &module) {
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
      .def_prop_ro("history_names", &Function::historyNames)
      .def("needs_argument", &Function::needsArgument)
      .def("needs_parameter", &Function::needsParameter);
}

} // namespace

NB_MODULE(_native, module) {
  // The package's caches hold functions until the process ends, which is not a leak.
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
      .def_prop_ro("fallbacks", &Device::fallbacks)
      .def_prop_ro("fallback_count", &Device::fallbackCount)
      .def_prop_ro("target", &Device::target);
  bindCompiler(module);
  bindState(module);
  bindFunction(module);
  bindLauncher(module);
}
