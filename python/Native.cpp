#include "python/Native.h"

#include "f8c/DLPack.h"

using namespace f8c;
using namespace f8c::python;

namespace {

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
      .def_prop_ro("history_names", &Function::historyNames)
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
      .def_prop_ro("fallbacks", &Device::fallbacks)
      .def_prop_ro("fallback_count", &Device::fallbackCount)
      .def_prop_ro("target", &Device::target);
  bindCompiler(module);
  bindState(module);
  bindFunction(module);
  bindLauncher(module);
}
