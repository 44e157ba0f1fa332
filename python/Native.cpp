#include "python/Native.h"

#include "lib/support/Config.h"

using namespace f8c;
using namespace f8c::python;

namespace {

void bindFunction(nb::module_ &module) {
  nb::class_<Module>(module, "Module")
      .def(
          "__init__",
          [](Module *self, const Device &device, const std::string &text, bool f32Gradients,
             bool forReports) {
            new (self) Module(compile(ModelText{text}, device,
                                      {.f32Gradients = f32Gradients, .report = forReports}));
          },
          Released());
  nb::class_<Function>(module, "Function")
      .def(
          "__init__",
          [](Function *self, const Device &device, const Module &compiled, Checkpoint policy,
             WeightCasts weightCasts, std::vector<std::size_t> castParameters, bool forReports) {
            new (self) Function(device, compiled,
                                FunctionSettings{.policy = policy,
                                                 .weightCasts = weightCasts,
                                                 .castParameters = std::move(castParameters),
                                                 .forReports = forReports});
          },
          Released())
      .def("is_same", [](const Function &self, const Function &other) { return self == other; })
      .def_prop_ro("fixed_bytes", [](const Function &self) { return self.tapeSize().fixedBytes; })
      .def_prop_ro("bytes_per_token",
                   [](const Function &self) { return self.tapeSize().bytesPerToken; })
      .def_prop_ro("has_state", &Function::hasState)
      .def_prop_ro("history_names", &Function::historyNames)
      .def("scratch_bytes", &Function::scratchBytes, Released())
      .def("needs_argument", &Function::needsArgument)
      .def("needs_parameter", &Function::needsParameter)
      .def("takes_casts", &Function::takesCasts)
      .def("casts_in_backward", [](const Function &self, std::size_t index) {
        const CastChoice choice = self.castsInBackward(index);
        return std::pair(choice.forward, choice.backward);
      });
}

void bindBudget(nb::module_ &module) {
  nb::class_<ExpectedCalls>(module, "ExpectedCalls")
      .def(nb::init<Function, std::int64_t, std::size_t>());
  nb::class_<BudgetFit>(module, "BudgetFit")
      .def_ro("functions", &BudgetFit::functions, nb::rv_policy::copy)
      .def_ro("bytes", &BudgetFit::bytes);
  module.def(
      "fit_budget",
      [](const std::vector<ExpectedCalls> &calls, std::size_t budget) {
        return fitBudget(calls, budget);
      },
      Released());
}

} // namespace

NB_MODULE(_native, module) {
  // The package's caches hold functions until the process ends, which is not a leak.
  nb::set_leak_warnings(false);
  module.attr("__version__") = F8C_VERSION;
  nb::exception<Error>(module, "Error", PyExc_RuntimeError).attr("__module__") = "f8c";
  nb::enum_<DType>(module, "DType")
      .value("float32", DType::F32)
      .value("float16", DType::F16)
      .value("bfloat16", DType::BF16)
      .value("float8_e4m3fn", DType::F8E4M3FN)
      .value("float8_e5m2", DType::F8E5M2)
      .value("int32", DType::I32)
      .value("int64", DType::I64);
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
  bindBudget(module);
  bindCasters(module);
  bindReport(module);
  bindLauncher(module);
#ifdef WITH_COMMAND
  bindCommand(module);
#endif
}
