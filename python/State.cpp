/// Bindings for `FunctionState`, which holds the amax histories of a layer.

#include "f8c/DLPack.h"
#include "python/Native.h"

namespace f8c::python {
namespace {

/// Returns a view of a DLPack capsule's tensor. The capsule still owns the memory.
TensorView viewIn(const nb::capsule &capsule) {
  return viewOf(static_cast<const DLManagedTensor *>(capsule.data("dltensor"))->dl_tensor);
}

} // namespace

void bindState(nb::module_ &module) {
  nb::class_<FunctionState>(module, "State")
      .def(nb::init<>())
      .def("end_step",
           [](FunctionState &self, std::uintptr_t stream,
              const std::optional<nb::capsule> &discardIf) {
             const TensorView flag = discardIf ? viewIn(*discardIf) : TensorView();
             const nb::gil_scoped_release released;
             self.endStep({.stream = streamAt(stream), .discardIf = flag});
           })
      .def("copy_from",
           [](FunctionState &self, const FunctionState &other, const nb::callable &rename,
              std::uintptr_t stream) {
             const auto call = [&](const std::string &name) {
               const nb::gil_scoped_acquire acquired;
               return nb::cast<std::optional<std::string>>(rename(name));
             };
             const nb::gil_scoped_release released;
             self.copyFrom(other, call, {streamAt(stream)});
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

} // namespace f8c::python
